package fetchcache

// EndAndLend ends the call, and returns m's own bytes, so that a system call can copy them where a fetch would have.
// That copy is then their one fetch. If the call has fetched any of them already, the system call could see other
// values than were checked, so the error is ErrFetched and the call goes on.
//
// The caller must not read the result, must give it to only one system call that succeeds, and must keep the memory mapped until then.
func (c *Cache) EndAndLend(m Memory) ([]byte, error) {
	if lone := c.lone.origin; lone.start() < m.end() && m.start() < lone.end() || c.indexed && c.ranges.first(m.start(), m.end()) != nil {
		return nil, ErrFetched
	}
	c.End()
	return m.bytes(), nil
}
