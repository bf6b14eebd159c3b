package vhostuser

import (
	"fmt"
	"net/url"
)

type options struct {
	hugePages bool
	// volatile says that the back end may hold unflushed writes in its own memory, and lose them.
	volatile bool
}

func parseOptions(values url.Values) (options, error) {
	o := options{volatile: true}
	flags := map[string]*bool{"hugepages": &o.hugePages, "volatile": &o.volatile}
	for name := range values {
		flag, value := flags[name], values.Get(name)
		if flag == nil || value != "" && value != "true" && value != "false" {
			return o, fmt.Errorf("unknown option %q; vhost-user: takes hugepages and volatile", name+"="+value)
		}
		*flag = value != "false"
	}
	return o, nil
}
