package nvme_test

import (
	"flag"
	"strings"
	"testing"

	"github.com/duet/duet/nvme"
	"github.com/duet/duet/nvme/internal/nvmetest"
)

func TestConformsOnADeviceThatLacksEverything(t *testing.T) {
	url, disk := nvme.RegisterFake(t)
	nvmetest.Run(t, nvmetest.Target{
		URL: url, Shared: true,
		ReadBack: func(p []byte, off int64) error { copy(p, disk[off:]); return nil },
	})
}

var overwrite = flag.String("nvme.overwrite", "", "URL of a device to run the suite on, destroying its data")

func TestConformsAtURL(t *testing.T) {
	if *overwrite == "" {
		t.Skip("no device is named with -nvme.overwrite")
	}
	nvmetest.Run(t, nvmetest.Target{URL: *overwrite, Shared: strings.HasPrefix(*overwrite, "tcp:")})
}
