//go:build linux

package suite

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/bench/internal/process"
	"github.com/duet/duet/bench/internal/report"
	"github.com/duet/duet/internal/testkit/testnet"
)

// mixedCases run a web server at dedicatedAddr and a key-value server at netd's address, on one core.
func (w *Workspace) mixedCases() []Case {
	web, store := w.nginxlike("nginxlike"), w.keyValueLoad(memcacheMix)
	mixed := func(name string, isDirect bool) Contestant {
		c := w.dedicated(name, web)
		c.netd.direct, c.servers = isDirect, append(c.servers, onShared(w.kv()))
		return c
	}
	contestants := []Contestant{
		mixed("mixed", true), mixed("shared", false),
		{Name: "kernel", newRig: bridgedKernelRig, servers: []process.Command{web, w.kv()}},
	}
	for _, nginx := range w.nginxPeers() {
		contestants = append(contestants, peer(nginx.Name, bridgedKernelRig, nginx.servers[0], memcached))
	}
	return []Case{{
		Rules: report.Rules{
			Name: "mixed", Title: "bridged veths, nginxlike (8 KiB) on a direct link beside kv (memcached 1:10) through netd, against nginx beside memcached",
			Notes:  append(store.notes(), "the rate is the sum of two kinds of request, whose shares the scheduler decides, so read the two parts too"),
			Main:   measure.Rate,
			Others: []*measure.Metric{measure.PartRate("web/s", 0), measure.PartRate("key-value/s", 1), measure.RatePerCPU},
		},
		load:        mixedLoad{wrkLoad{page: filePage, connections: webConnections}, store},
		pace:        fewRounds,
		Contestants: contestants,
	}}
}

// bridgedKernelRig gives the server's kernel both addresses.
func bridgedKernelRig() (*rig, error) {
	r, err := bridgedRig()
	if err != nil {
		return nil, err
	}
	r.link = "kernel"
	device := r.server.Device(testnet.ServerDevice)
	if err := errors.Join(device.AddAddr(dedicatedAddr), device.AddAddr(testnet.DuetAddr)); err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

// A mixedLoad runs two loads at once: one at the rig's address, and one at netd's.
type mixedLoad struct{ own, shared load }

func (l mixedLoad) programs() []string { return slices.Concat(l.own.programs(), l.shared.programs()) }

func (l mixedLoad) open(r *rig) (driver, error) {
	own, err := l.own.open(r)
	if err != nil {
		return nil, err
	}
	viaNetd := *r
	viaNetd.addr = testnet.DuetAddr.Addr()
	shared, err := l.shared.open(&viaNetd)
	if err != nil {
		own.close()
		return nil, err
	}
	return mixedDriver{own, shared}, nil
}

type mixedDriver struct{ own, shared driver }

func (m mixedDriver) check(ctx context.Context) error {
	return errors.Join(m.own.check(ctx), m.shared.check(ctx))
}

func (m mixedDriver) drive(ctx context.Context, d time.Duration) (measure.Sample, error) {
	var (
		driving   sync.WaitGroup
		shared    measure.Sample
		sharedErr error
	)
	driving.Go(func() { shared, sharedErr = m.shared.drive(ctx, d) })
	own, err := m.own.drive(ctx, d)
	driving.Wait()
	return measure.Sample{
		Traffic: measure.Combine(own.Traffic, shared.Traffic),
		Parts:   []measure.Traffic{own.Traffic, shared.Traffic},
	}, errors.Join(err, sharedErr)
}

func (m mixedDriver) close() {
	m.own.close()
	m.shared.close()
}
