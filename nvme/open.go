package nvme

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"strconv"
	"strings"

	"github.com/duet/duet/nvme/internal/block"
	"github.com/duet/duet/nvme/internal/file"
	"github.com/duet/duet/nvme/internal/partition"
	"github.com/duet/duet/nvme/internal/pci"
	"github.com/duet/duet/nvme/internal/tcp"
	"github.com/duet/duet/nvme/internal/vhostuser"
)

const urlForms = "file:PATH, pci:ADDRESS, tcp://HOST:PORT/NQN or vhost-user:SOCKET"

// transports is the table of schemes.
var transports = map[string]func(target string, options url.Values, config block.Config) (block.Driver, error){
	"file":       file.Open,
	"pci":        pci.Open,
	"tcp":        tcp.Open,
	"vhost-user": vhostuser.Open,
}

// DefaultHostNQN returns the name by which NVMe/TCP targets know Duet on this
// machine, unless a URL has the option hostnqn. It differs from the kernel's
// name, so a target's list of allowed hosts can tell the two apart.
func DefaultHostNQN() string { return tcp.DefaultHostNQN() }

// Open opens the device at url with the default [Config].
func Open(url string) (*Device, error) { return Config{}.Open(url) }

// Open opens the device at url. The package comment lists the forms.
func (c Config) Open(url string) (*Device, error) {
	d, err := c.open(url, true)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: url, Err: err}
	}
	return d, nil
}

// open keeps other programs from the device if claim is set.
func (c Config) open(url string, claim bool) (*Device, error) {
	at, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	if err := c.takeOptions(at.options); err != nil {
		return nil, err
	}
	config, err := c.forTransport()
	if err != nil {
		return nil, err
	}
	config.Unclaimed = !claim || at.partition != 0
	if !claim {
		return c.openTransport(url, at, config, false)
	}
	return openAfterFinisher(at, config.Timeout, func() (*Device, error) { return c.openTransport(url, at, config, true) })
}

func (c Config) openTransport(url string, at location, config block.Config, claim bool) (*Device, error) {
	driver, err := transports[at.scheme](at.target, maps.Clone(at.options), config)
	if err != nil {
		return nil, err
	}
	d, err := newDevice(url, driver, config.ReadOnly)
	if err != nil {
		return nil, err
	}
	if at.partition != 0 {
		if err := d.narrow(at.partition, claim); err != nil {
			_ = d.Close()
			return nil, err
		}
	}
	if c.NoDiscard {
		d.info.Discard, d.shared.splitter.info.Discard = false, false
	}
	d.attachLabel(at)
	d.offerHandover(at, c.Dial != nil)
	return d, nil
}

// A location is a parsed URL. Its scheme is in transports, and each option has one value.
type location struct {
	scheme, target string
	options        url.Values
	// partition is zero for the whole disk.
	partition int
}

// parseURL takes the target literally, unlike url.Parse, since paths and NQNs
// hold '%', '#' and ':' as they please.
func parseURL(s string) (location, error) {
	query := ""
	if i := strings.LastIndexByte(s, '?'); i >= 0 {
		s, query = s[:i], s[i+1:]
	}
	options, err := url.ParseQuery(query)
	if err != nil {
		return location{}, fmt.Errorf("%w; write options like ?timeout=5s&readonly", err)
	}
	for name, values := range options {
		if len(values) > 1 {
			return location{}, fmt.Errorf("option %q is given %d times; keep one", name, len(values))
		}
	}
	at := location{scheme: "file", target: s, options: options}
	if scheme, rest, ok := strings.Cut(s, ":"); ok && !strings.Contains(scheme, "/") {
		at.scheme, at.target = scheme, strings.TrimPrefix(rest, "//")
	}
	if transports[at.scheme] == nil {
		return location{}, fmt.Errorf("unknown scheme %q; use %s", at.scheme, urlForms)
	}
	if at.target == "" {
		return location{}, errors.New("no device is named; use " + urlForms)
	}
	if options.Has("partition") {
		at.partition, err = strconv.Atoi(options.Get("partition"))
		if err != nil || at.partition < 1 || at.partition > partition.MaxNumber {
			return location{}, fmt.Errorf("partition=%q is no partition; give its number, from 1 to %d, as duet disk info lists it",
				options.Get("partition"), partition.MaxNumber)
		}
		options.Del("partition")
	}
	return at, nil
}
