package testdisk

import (
	"bytes"
	"sync"
	"syscall"
)

// Memory is a device with a volatile cache that nothing leaves until Sync.
type Memory struct {
	// BeforeSync, if set, may delay or fail a Sync.
	BeforeSync func() error

	mu            sync.RWMutex
	data, durable []byte
	dirty         [][2]int64
}

// NewMemory returns a device that holds a copy of image.
func NewMemory(image []byte) *Memory {
	return &Memory{data: bytes.Clone(image), durable: bytes.Clone(image)}
}

// Durable returns what a power cut would leave.
func (m *Memory) Durable() []byte {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return bytes.Clone(m.durable)
}

func (m *Memory) Size() int64    { return int64(len(m.data)) }
func (m *Memory) BlockSize() int { return 512 }

func (m *Memory) ReadAt(p []byte, off int64) (int, error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return bytes.NewReader(m.data).ReadAt(p, off)
}

func (m *Memory) WriteAt(p []byte, off int64) (int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if off < 0 || off+int64(len(p)) > m.Size() {
		return 0, syscall.EIO
	}
	m.dirty = append(m.dirty, [2]int64{off, off + int64(len(p))})
	return copy(m.data[off:], p), nil
}

func (m *Memory) Sync() error {
	if m.BeforeSync != nil {
		if err := m.BeforeSync(); err != nil {
			return err
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, span := range m.dirty {
		copy(m.durable[span[0]:], m.data[span[0]:span[1]])
	}
	m.dirty = nil
	return nil
}
