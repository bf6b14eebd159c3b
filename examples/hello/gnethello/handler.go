package gnethello

import (
	"sync/atomic"

	"github.com/panjf2000/gnet/v2"
)

// MaxUnsentBytes bounds the responses that wait for a client beyond its socket's buffer.
const MaxUnsentBytes = 4 << 20

// A Handler is the server. The zero value is ready for use.
type Handler struct {
	gnet.BuiltinEventEngine
	// Ready, if set, is called once the server listens.
	Ready func()
	// Leaving makes each connection's next response its last.
	Leaving atomic.Bool

	responses responseCache
}

// OnBoot calls Ready.
func (h *Handler) OnBoot(gnet.Engine) gnet.Action {
	if h.Ready != nil {
		h.Ready()
	}
	return gnet.None
}

// OnTraffic answers every whole request, and leaves a partial head in c's buffer.
func (h *Handler) OnTraffic(c gnet.Conn) gnet.Action {
	in, _ := c.Peek(-1)
	out := output{conn: c, responses: h.responses.get(), leaving: h.Leaving.Load()}
	rest, action := out.answer(in)
	out.flush()
	if used := len(in) - len(rest); used > 0 { // to gnet, 0 means everything
		_, _ = c.Discard(used)
	}
	if out.failed || c.OutboundBuffered() > MaxUnsentBytes {
		return gnet.Close
	}
	return action
}

// answer returns the part of in that must wait for more.
func (o *output) answer(in []byte) (rest []byte, _ gnet.Action) {
	// A connection gets a context only once a body has outlasted an event.
	waiting, _ := o.conn.Context().(*request)
	for len(in) > 0 {
		var r request
		if waiting != nil && waiting.bodyLen > 0 {
			r, *waiting = *waiting, request{}
		} else if v := r.parse(in); v == accepted {
			in = in[r.headLen:]
		} else if v == incomplete {
			break
		} else {
			o.write(o.responses.refusal(v))
			return nil, gnet.Close
		}
		// The reply waits for the body: closing on unread data would reset the connection.
		if r.bodyLen > int64(len(in)) {
			if r.awaitsContinue {
				o.write(continueResponse)
			}
			if waiting == nil {
				waiting = new(request)
				o.conn.SetContext(waiting)
			}
			*waiting = request{bodyLen: r.bodyLen - int64(len(in)), reply: r.reply}
			return nil, gnet.None
		}
		if in = in[r.bodyLen:]; o.leaving && len(in) == 0 { // a pipeline is answered to its end
			r.reply = r.reply&headOnly | closing
		}
		if o.reply(r.reply); r.reply&closing != 0 {
			return nil, gnet.Close
		}
	}
	return in, gnet.None
}
