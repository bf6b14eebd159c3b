package tcp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/duet/duet/nvme/internal/spec"
)

const discoveryNQN = "nqn.2014-08.org.nvmexpress.discovery"

// The discovery log is a header and records, all of one length.
const (
	recordLen = 1024
	// maxRecords bounds what we read of it.
	maxRecords = 1024
	// maxListed bounds the choices that an error names.
	maxListed = 16
)

// An offer is a subsystem in the discovery log. Its address is left out: a
// target must not be able to send us to another machine.
type offer struct{ subsystem, port string }

// discover reads the discovery log at e's address.
func (e endpoint) discover(ctx context.Context) ([]offer, error) {
	e.subsystem, e.keepAlive = discoveryNQN, 0
	a := e.begin(ctx)
	defer a.end()
	if err := a.enable(); err != nil {
		return nil, err
	}
	defer a.shutDown()
	const tries = 5
	for range tries {
		if offers, steady, err := a.readOffers(); steady || err != nil {
			return offers, err
		}
	}
	return nil, errors.New("the discovery log keeps changing; try again")
}

// readOffers also reports whether the log stayed the same while it was read.
func (a *association) readOffers() (offers []offer, steady bool, err error) {
	read := func(first, count int) ([]byte, error) {
		size := count * recordLen
		return a.admin.fetch(spec.GetLogPage(spec.LogDiscovery, 0, uint64(first*recordLen), size), size)
	}
	before, err := read(0, 1)
	if err != nil {
		return nil, false, err
	}
	const step = spec.PageSize / recordLen // no controller's limit is lower
	total := int(min(le.Uint64(before[8:]), maxRecords))
	for done := 0; done < total; done += step {
		records, err := read(1+done, min(step, total-done))
		if err != nil {
			return nil, false, err
		}
		offers = append(offers, parseOffers(records)...)
	}
	after, err := read(0, 1)
	return offers, le.Uint64(before) == le.Uint64(after), err // the generation counters
}

// parseOffers keeps the records of storage subsystems on TCP whose names are fit to print.
func parseOffers(b []byte) (offers []offer) {
	const transportTCP, storageSubsystem = 3, 2
	text := func(field []byte) string {
		field, _, _ = bytes.Cut(field, []byte{0})
		return strings.TrimSpace(string(field))
	}
	for ; len(b) >= recordLen; b = b[recordLen:] {
		o := offer{subsystem: text(b[256:][:nqnFieldLen]), port: text(b[32:64])}
		if b[0] == transportTCP && b[2] == storageSubsystem && validNQN(o.subsystem) && validPort(o.port) {
			offers = append(offers, o)
		}
	}
	return offers
}

func validPort(s string) bool {
	n, err := strconv.ParseUint(s, 10, 16)
	return err == nil && n != 0
}

// choose finds the subsystem that a URL without an NQN means.
func (e endpoint) choose(ctx context.Context) (string, error) {
	offers, err := e.discover(ctx)
	if err != nil {
		return "", fmt.Errorf("discovery: %w", err)
	}
	if len(names(offers)) != 1 {
		return "", errors.New("the URL names no subsystem, and " + e.describeOffers(offers))
	}
	return offers[0].subsystem, nil
}

// redirect follows a refusal of e's subsystem. It returns the address at which
// the discovery log has it, on the same machine, or an error that lists the others.
func (e endpoint) redirect(ctx context.Context) (string, error) {
	offers, err := e.discover(ctx)
	if err != nil {
		return "", fmt.Errorf("%w as %s; check the NQN (discovery failed: %s)", errNoSubsystem, e.subsystem, err.Error())
	}
	host, port, _ := net.SplitHostPort(e.address)
	for _, o := range offers {
		if o.subsystem == e.subsystem && o.port != port {
			return net.JoinHostPort(host, o.port), nil
		}
	}
	return "", fmt.Errorf("%w as %s; %s", errNoSubsystem, e.subsystem, e.describeOffers(offers))
}

func names(offers []offer) (list []string) {
	for _, o := range offers {
		list = append(list, o.subsystem)
	}
	slices.Sort(list)
	return slices.Compact(list)
}

func (e endpoint) describeOffers(offers []offer) string {
	list := names(offers)
	if len(list) == 0 {
		return "the target offers none to the host " + e.host.nqn + "; allow that host there, or give another with hostnqn=NQN"
	}
	if len(list) > maxListed {
		list = append(list[:maxListed], fmt.Sprintf("and %d more", len(list)-maxListed))
	}
	return "the target offers " + strings.Join(list, ", ") + "; end the URL's path with one"
}
