package links

// HasFinisher reports whether a program has the link and a finisher standing by, or has left the link to that finisher.
// It leaves both alone.
func (n Name) HasFinisher() bool {
	contacts := n.contactFinishers(n.finisherSockets())
	for _, c := range contacts {
		_ = c.Close()
	}
	return len(contacts) > 0
}
