//go:build linux

package suite

import (
	"context"
	"crypto/tls"
	"net"
	"strings"
	"time"

	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/bench/internal/wrk"
)

// wrkLag is how long wrk runs on after an interrupt, on average.
const wrkLag = 50 * time.Millisecond

// A wrkLoad requests a page as fast as it is answered, on kernel sockets.
type wrkLoad struct {
	page        page
	connections int
	headers     []string
	tls         bool
}

func (wrkLoad) programs() []string            { return []string{"wrk"} }
func (l wrkLoad) open(r *rig) (driver, error) { return wrkDriver{l, r}, nil }

type wrkDriver struct {
	wrkLoad
	rig *rig
}

func (wrkDriver) close() {}

func (w wrkDriver) check(ctx context.Context) error {
	if !w.tls {
		return w.page.check(ctx, w.rig)
	}
	return converse(ctx, w.rig, port, func(c net.Conn) error {
		return w.page.fetch(tls.Client(c, &tls.Config{InsecureSkipVerify: true})) // the certificate is the case's own
	})
}

func (w wrkDriver) drive(ctx context.Context, d time.Duration) (measure.Sample, error) {
	url := w.page.url(w.rig)
	if w.tls {
		url = strings.Replace(url, "http", "https", 1)
	}
	command := wrk.Command(url, w.connections, d+overtime, w.headers...)
	output, _, err := generateFor(ctx, w.rig, command, max(d-wrkLag, wrkLag))
	if err != nil {
		return measure.Sample{}, err
	}
	traffic, err := wrk.Parse(output)
	traffic.Bytes = traffic.Requests * int64(len(w.page.body))
	return measure.Sample{Traffic: traffic}, err
}
