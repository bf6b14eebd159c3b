package tcp

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/duet/duet/nvme/internal/block"
	"github.com/duet/duet/nvme/internal/spec"
)

const (
	defaultPort = "4420"

	minKeepAlive, maxKeepAlive = 2 * time.Second, 2 * time.Minute
)

var digestChoices = map[string]uint8{
	"": bothDigests, "true": bothDigests, "false": 0, "header": flagHeaderDigest, "data": flagDataDigest,
}

// parse reads "HOST[:PORT][/NQN]" and the options. The namespace is zero if none is named.
func parse(target string, options url.Values, config block.Config) (e endpoint, namespace uint32, err error) {
	// Within one timeout, we must notice a silent target, wait for its old controller to end, and connect again.
	e = endpoint{dialer: config.Dial, silenceLimit: config.Timeout / 2, keepAlive: min(max(config.Timeout/3, minKeepAlive), maxKeepAlive)}
	address, subsystem, _ := strings.Cut(target, "/")
	e.address, err = withPort(address)
	if err != nil {
		return e, 0, err
	}
	if subsystem != discoveryNQN {
		e.subsystem = subsystem
	}
	if subsystem != "" && !validNQN(subsystem) {
		return e, 0, fmt.Errorf("%q is no NQN; give at most %d bytes without spaces, or none to ask the target", subsystem, maxNQNLen)
	}
	for _, name := range slices.Sorted(maps.Keys(options)) {
		var ok bool
		switch value := options.Get(name); name {
		case "ns":
			n, err := strconv.ParseUint(value, 10, 32)
			if err != nil || n == 0 || n == spec.AllNamespaces {
				return e, 0, fmt.Errorf("ns=%q is no namespace; give a number from 1", value)
			}
			namespace = uint32(n)
		case "digests":
			e.digests, ok = digestChoices[value]
			if !ok {
				return e, 0, fmt.Errorf("digests=%q is unknown; give digests alone for both, or digests=header or digests=data", value)
			}
		case "hostnqn":
			if !validNQN(value) {
				return e, 0, fmt.Errorf("hostnqn=%q is no NQN; give 1 to %d bytes without spaces", value, maxNQNLen)
			}
		default:
			return e, 0, fmt.Errorf("the option %q is unknown; those of tcp: are ns, digests and hostnqn", name)
		}
	}
	e.host = identityOf(cmp.Or(options.Get("hostnqn"), DefaultHostNQN()))
	return e, namespace, nil
}

// Normalize spells out the port of a target.
func Normalize(target string) (string, error) {
	address, subsystem, _ := strings.Cut(target, "/")
	address, err := withPort(address)
	return strings.ToLower(address) + "/" + subsystem, err
}

func withPort(address string) (string, error) {
	full := address
	if !strings.Contains(address, ":") || strings.HasSuffix(address, "]") {
		full += ":" + defaultPort
	}
	if host, port, err := net.SplitHostPort(full); err != nil || host == "" || !validPort(port) {
		return "", fmt.Errorf("%q is no address; write tcp://HOST:PORT/NQN, with an IPv6 address in brackets", address)
	}
	return full, nil
}
