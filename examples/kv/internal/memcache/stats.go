package memcache

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"github.com/duet/duet/examples/kv/internal/store"
)

type stat struct{ name, value string }

func number[N int | int64 | uint64](name string, n N) stat { return stat{name, fmt.Sprint(n)} }

func cpuTime(name string, t syscall.Timeval) stat {
	return stat{name, fmt.Sprintf("%d.%06d", t.Sec, t.Usec)}
}

func (s *session) stats(group string) (_ []stat, known bool) {
	switch group {
	case "":
		return s.generalStats(), true
	case "settings":
		return []stat{number("maxbytes", s.w.Store.Limit()), number("item_size_max", store.MaxValue), {"evictions", "on"}, {"cas_enabled", "yes"}}, true
	case "slabs":
		return []stat{number("active_slabs", 0), number("total_malloced", s.w.Store.Used())}, true
	case "sizes":
		return []stat{{"sizes_status", "disabled"}}, true
	case "items", "conns":
		return nil, true
	case "reset":
		s.w.Tx.ResetCounters()
		return nil, true
	}
	return nil, false
}

func (s *session) generalStats() []stat {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only on bad arguments
	w, total := s.w, s.w.Tx.Stats()
	c := &total.Counters
	return []stat{
		number("pid", os.Getpid()),
		number("uptime", int64(time.Since(w.Started)/time.Second)),
		number("time", w.Tx.Now()/1000),
		{"version", version},
		number("pointer_size", strconv.IntSize),
		cpuTime("rusage_user", usage.Utime),
		cpuTime("rusage_system", usage.Stime),
		number("curr_connections", w.Open.Load()),
		number("total_connections", w.Accepted.Load()),
		number("cmd_get", c[store.GetHits]+c[store.GetMisses]),
		number("cmd_set", c[store.Sets]),
		number("cmd_touch", c[store.TouchHits]+c[store.TouchMisses]),
		number("get_hits", c[store.GetHits]),
		number("get_misses", c[store.GetMisses]),
		number("delete_hits", c[store.DeleteHits]),
		number("delete_misses", c[store.DeleteMisses]),
		number("incr_hits", c[store.IncrHits]),
		number("incr_misses", c[store.IncrMisses]),
		number("decr_hits", c[store.DecrHits]),
		number("decr_misses", c[store.DecrMisses]),
		number("cas_hits", c[store.CASHits]),
		number("cas_misses", c[store.CASMisses]),
		number("cas_badval", c[store.CASConflicts]),
		number("touch_hits", c[store.TouchHits]),
		number("touch_misses", c[store.TouchMisses]),
		number("limit_maxbytes", w.Store.Limit()),
		number("threads", runtime.GOMAXPROCS(0)),
		number("bytes", w.Store.Used()),
		number("curr_items", total.Databases[0].Items),
		number("total_items", c[store.Stored]),
		number("reclaimed", c[store.Expired]),
		number("evictions", c[store.Evicted]),
	}
}
