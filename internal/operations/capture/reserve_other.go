//go:build !unix

package capture

func reserve(size int) (memory []byte, free func()) { return make([]byte, size), func() {} }
