package file

import (
	"fmt"
	"net/url"
)

// An ioMode says how commands reach the kernel.
type ioMode uint8

const (
	anyIO ioMode = iota // io_uring where it is allowed
	uringIO
	plainIO
)

type options struct {
	io        ioMode
	cached    bool
	blockSize int // 0 for the smallest that works
}

func parseOptions(values url.Values) (options, error) {
	var o options
	for name := range values {
		switch option := name + "=" + values.Get(name); option {
		case "direct=true":
		case "io=uring":
			o.io = uringIO
		case "io=plain":
			o.io = plainIO
		case "direct=false":
			o.cached = true
		case "block=512":
			o.blockSize = 512
		case "block=4096":
			o.blockSize = 4096
		default:
			return o, fmt.Errorf("unknown option %q; file: takes io=uring|plain, block=512|4096 and direct=true|false", option)
		}
	}
	return o, nil
}
