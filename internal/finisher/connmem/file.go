package connmem

import "sync"

// A file is a sealed memfd that is mapped whole. Only its first page can be
// touched at first. It is unmapped once it cannot be reached.
type file struct {
	fd    int
	bytes []byte
	close func() error
}

func onceCloser(fd int) func() error {
	return sync.OnceValue(func() error { return closeDescriptor(fd) })
}

func (f *file) resident() int {
	_, resident, _ := measure(f.fd) // a closed file holds nothing for us
	return int(resident)
}
