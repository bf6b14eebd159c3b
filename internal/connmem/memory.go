package connmem

// A Memory holds the send queues and connection records of one engine.
type Memory struct{}

// New returns an empty Memory.
func New() (*Memory, error) { return new(Memory), nil }

// Descriptors returns what [Read] takes. They stay the Memory's.
func (m *Memory) Descriptors() []int { return nil }

// Close closes the descriptors.
func (m *Memory) Close() error { return nil }
