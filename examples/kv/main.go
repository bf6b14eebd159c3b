// Kv is a key-value server for clients of Redis and of memcached, on Duet.
//
//	kv [--resp ADDRESS] [--memcache ADDRESS] [--password-file FILE] [--metrics ADDRESS]
//	   [--max-memory SIZE] [--max-clients N] [--max-unread SIZE]
//	   [--disk URL [--sync always|second] [--evict-at-start]]
//
// Without an address, kv serves ports 6379 and 11211 on loopback only.
// The environment chooses the link: see package libos. docs/kv.md is the manual.
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"math"
	"net"
	"os"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/duet/duet/examples/internal/daemon"
	"github.com/duet/duet/examples/kv/internal/memcache"
	"github.com/duet/duet/examples/kv/internal/protocol"
	"github.com/duet/duet/examples/kv/internal/resp"
	"github.com/duet/duet/examples/kv/internal/server"
)

const (
	passwordVariable = "KV_PASSWORD"
	minMemory        = 1 << 20
)

func main() { daemon.Main("kv", run) }

// A port is where one protocol is served.
type port struct {
	flag, address string
	newSession    func(id int64) protocol.Session
	isDefault     bool // no address was given
}

type settings struct {
	ports        []port
	maxMemory    int64
	limits       server.Limits
	disk, sync   string
	evictAtStart bool
	metrics      string
	password     protocol.Password
}

func run(flags *flag.FlagSet) error {
	s, err := readSettings(flags)
	if err != nil {
		return err
	}
	kv := newInstance(s)
	return daemon.Server{Run: kv.run, Stop: kv.stop, Metrics: s.metrics}.Serve(s.ports[0].address)
}

func readSettings(flags *flag.FlagSet) (s settings, err error) {
	respAddress := flags.String("resp", "", "the `address` for Redis clients (with neither address: port 6379 on loopback)")
	memcacheAddress := flags.String("memcache", "", "the `address` for memcached clients (with neither address: port 11211 on loopback)")
	maxMemory := flags.String("max-memory", "0", "evict keys above this `size`, such as 512MiB; 0 never evicts")
	s.limits = server.DefaultLimits
	flags.Int64Var(&s.limits.Clients, "max-clients", s.limits.Clients, "turn away connections beyond this `number`")
	maxUnread := flags.String("max-unread", "", "disconnect the slowest client when unread replies exceed this `size` (default: --max-memory, but from 256MiB to 1GiB)")
	passwordFile := flags.String("password-file", "", "a `file` with the password that both ports ask for (default $"+passwordVariable+")")
	flags.StringVar(&s.disk, "disk", "", "keep the data on the ext4 volume at this `URL`, such as file:kv.img")
	flags.StringVar(&s.sync, "sync", "", "`when` writes reach the disk: always (before the reply) or second (the default)")
	flags.BoolVar(&s.evictAtStart, "evict-at-start", false, "if the keys on the disk exceed --max-memory, delete some for good instead of refusing to start")
	daemon.MetricsFlag(flags, &s.metrics)
	if err := daemon.Parse(flags); err != nil {
		return s, err
	}
	s.ports, err = choosePorts(*respAddress, *memcacheAddress)
	if err != nil {
		return s, err
	}
	s.maxMemory, err = parseSize("max-memory", *maxMemory)
	if err != nil {
		return s, err
	}
	s.limits.AllUnread, err = chooseMaxUnread(*maxUnread, s.maxMemory)
	if err != nil {
		return s, err
	}
	switch {
	case s.limits.Clients < 1:
		return s, fmt.Errorf("--max-clients %d admits nobody; give a positive number", s.limits.Clients)
	case s.sync != "" && s.sync != "always" && s.sync != "second":
		return s, fmt.Errorf("--sync %q is unknown; use always or second", s.sync)
	case s.sync != "" && s.disk == "":
		return s, errors.New("--sync has nothing to write to; add --disk URL")
	case s.evictAtStart && s.disk == "":
		return s, errors.New("--evict-at-start has nothing to load; add --disk URL")
	case s.sync == "" && s.disk != "":
		s.sync = "second"
	}
	s.password, err = readPassword(*passwordFile)
	return s, err
}

// parseSize accepts 0, or a size of at least minMemory.
func parseSize(flag, text string) (int64, error) {
	size, err := humanize.ParseBytes(text)
	// The library would read "1,5GB" as 15 GB.
	if err != nil || strings.Contains(text, ",") || size > math.MaxInt64 || size != 0 && size < minMemory {
		return 0, fmt.Errorf("--%s %q is no usable size; give 1MiB or more, such as 512MiB or 4GB", flag, text)
	}
	return int64(size), nil
}

// chooseMaxUnread lets the default follow --max-memory, which says how much memory there is to spare.
func chooseMaxUnread(text string, maxMemory int64) (int64, error) {
	size, err := parseSize("max-unread", cmp.Or(text, "0"))
	most := server.DefaultLimits.AllUnread
	return cmp.Or(size, min(max(cmp.Or(maxMemory, most), protocol.MaxReply), most)), err
}

func choosePorts(respAddress, memcacheAddress string) (ports []port, _ error) {
	isDefault := respAddress == "" && memcacheAddress == ""
	if isDefault {
		respAddress, memcacheAddress = "127.0.0.1:6379", "127.0.0.1:11211"
	}
	for _, p := range []port{{"resp", respAddress, resp.NewSession, isDefault}, {"memcache", memcacheAddress, memcache.NewSession, isDefault}} {
		if p.address == "" {
			continue
		}
		_, service, err := net.SplitHostPort(p.address)
		number := 0
		if err == nil {
			number, err = net.LookupPort("tcp", service)
		}
		if err == nil && number == 0 {
			// gnet does not tell which port it was given.
			return nil, fmt.Errorf("--%s %q: kv could not tell you which port it got; give one from 1 to 65535", p.flag, p.address)
		}
		if err != nil {
			return nil, fmt.Errorf("--%s %q: %w; write it as :PORT or HOST:PORT", p.flag, p.address, err)
		}
		ports = append(ports, p)
	}
	return ports, nil
}

// readPassword refuses an empty password, because a secret that failed to arrive must not leave the server open.
func readPassword(file string) (protocol.Password, error) {
	text, given := os.LookupEnv(passwordVariable)
	source := passwordVariable
	if file != "" {
		content, err := os.ReadFile(file)
		if err != nil {
			return protocol.Password{}, fmt.Errorf("--password-file: %w; name a file that holds the password", err)
		}
		text, given, source = strings.TrimRight(string(content), "\r\n"), true, "--password-file "+file
	}
	if given && (text == "" || len(text) > protocol.MaxBeforeAuth/2) {
		return protocol.Password{}, fmt.Errorf("%s holds %d bytes; give a password of 1 to %d, or leave it out", source, len(text), protocol.MaxBeforeAuth/2)
	}
	return protocol.NewPassword(text), nil
}
