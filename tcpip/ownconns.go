package tcpip

// These let a stack end its own connections, and leave those that it has adopted to a finisher.

// OwnClosing reports whether any of the connections that Stats counts as Closing was not adopted.
func (s *Stack) OwnClosing() bool {
	if s.adoption.count == 0 {
		return s.stats.Closing > 0
	}
	for _, c := range s.conns {
		if c.state.Draining() && c.adoptee() == nil {
			return true
		}
	}
	return false
}

// AbortOwn is [Stack.AbortAll] for the connections that were not adopted.
func (s *Stack) AbortOwn() {
	for _, c := range s.conns {
		if c.adoptee() == nil {
			c.abandon()
		}
	}
}
