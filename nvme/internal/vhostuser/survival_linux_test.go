package vhostuser_test

import (
	"testing"

	"github.com/duet/duet/internal/testkit/dyingwriter"
	"github.com/duet/duet/internal/testkit/testdisk"
)

func TestWritesToAVolumeOutliveTheProgram(t *testing.T) {
	t.Parallel()
	d := newDaemon(t)
	d.image = testdisk.Format(t, 16<<20, 4096)
	dyingwriter.RunEach(t, dyingwriter.Trial{URL: "vhost-user:" + d.start().socket}, 2)
	d.kill()
	testdisk.Check(t, d.image)
}
