// Package keyvalue describes loads on key-value servers. It makes the command
// lines of their generators and reads the reports, and it fills and checks a server.
package keyvalue

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"
)

// A Protocol has the name that memtier_benchmark gives it.
type Protocol string

// The protocols.
const (
	RESP     Protocol = "redis"
	Memcache Protocol = "memcache_binary"
)

// ValueSize is that of every value.
const ValueSize = 128

// A Workload asks for keys at random.
type Workload struct {
	Protocol Protocol
	// Sets and Gets are the proportions of the two commands.
	Sets, Gets                  int
	Keys, Connections, Pipeline int
}

// memtier_benchmark writes a key's number plainly, and redis-benchmark pads it
// to twelve digits. With a 1 before those, both ask for the same keys.
const (
	keyPrefix = "key:"
	firstKey  = 1_000_000_000_000
)

func key(i int) string { return keyPrefix + strconv.FormatInt(firstKey+int64(i), 10) }

// value differs from key to key.
func value(i int) string {
	k := key(i)
	return k + strings.Repeat("v", ValueSize-len(k))
}

var errNoAnswer = errors.New("the load generator got no answer")

// elapsed has more digits than the times that generators print.
func elapsed(requests int64, perSecond float64) (time.Duration, error) {
	d := fromMilliseconds(1000 * float64(requests) / perSecond)
	if requests <= 0 || d == 0 {
		return 0, errNoAnswer
	}
	return d, nil
}

// fromMilliseconds gives zero for what is no duration.
func fromMilliseconds(ms float64) time.Duration {
	if ns := ms * float64(time.Millisecond); ns > 0 && ns < math.MaxInt64 {
		return time.Duration(ns)
	}
	return 0
}
