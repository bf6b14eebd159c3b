//go:build !linux

package relay

// readSocketState knows nothing here, so Shutdown leaves delivery to the kernel without waiting for it.
func readSocketState(int) socketState { return socketState{} }
