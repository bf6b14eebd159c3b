package nvme_test

import (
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
