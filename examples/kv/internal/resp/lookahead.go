package resp

import (
	"github.com/duet/duet/examples/kv/internal/protocol"
	"github.com/duet/duet/examples/kv/internal/store"
)

// nextRequest parses a pipeline a group at a time, so that the store can fetch the keys together.
func (s *session) nextRequest(in []byte) (args [][]byte, used int, err error) {
	w := s.w
	if len(w.Ahead) > 0 {
		next := w.Ahead[0]
		w.Ahead = w.Ahead[1:]
		return next.Args, next.Length, nil
	}
	w.Args, used, err = s.parse(w.Args[:0], in, s.trusted())
	if args = w.Args; used > 0 && used < len(in) && s.trusted() && !w.Parallel.Load() {
		s.lookAhead(in[used:])
	}
	return args, used, err
}

// lookAhead parses the next requests and prefetches their keys. It stops at anything unusual,
// which is parsed later.
func (s *session) lookAhead(in []byte) {
	var room [store.PrefetchGroup][]byte
	w, keys := s.w, room[:0]
	for w.Ahead = w.AheadRoom[:0]; len(w.Ahead) < store.PrefetchGroup && len(in) > 0 && in[0] == '*'; {
		all, used, _ := new(parser).parse(w.Args, in, true)
		if used == 0 {
			break
		}
		args := all[len(w.Args):]
		w.Args, w.Ahead, in = all, append(w.Ahead, protocol.Parsed{Args: args, Length: used}), in[used:]
		if len(args) > 1 {
			keys = append(keys, args[1])
		}
	}
	if len(keys) > 1 {
		w.Tx.Prefetch(keys)
	}
}
