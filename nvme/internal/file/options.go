package file

import (
	"fmt"
	"net/url"
)

type options struct {
	plain     bool
	cached    bool
	blockSize int // 0 for the smallest that works
}

func parseOptions(values url.Values) (options, error) {
	var o options
	for name := range values {
		switch option := name + "=" + values.Get(name); option {
		case "io=uring", "direct=true":
		case "io=plain":
			o.plain = true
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
