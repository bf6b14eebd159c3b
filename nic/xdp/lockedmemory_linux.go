package xdp

// LockedMemory returns the limits on locked memory below which a link cannot open, and below which its queues shrink.
func LockedMemory(mtu, queues int) (least, ample int) {
	l := fullLayout(mtu)
	ample = 2 * queues * l.size() // a link takes half of the limit
	for l.shrink() {
	}
	return queues * l.size(), ample
}
