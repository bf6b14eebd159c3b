package gnethello

import "github.com/panjf2000/gnet/v2"

// An output sends the responses of one event. It counts the usual replies
// instead of copying them, and writes a run of them at once.
type output struct {
	conn      gnet.Conn
	responses *responses
	owed      int
	failed    bool
	leaving   bool
}

func (o *output) reply(variant reply) {
	if variant != 0 {
		o.write(o.responses.each[variant])
		return
	}
	o.owed++
	if o.owed == maxBatch {
		o.flush()
	}
}

func (o *output) write(response []byte) {
	o.flush()
	o.send(response)
}

func (o *output) flush() {
	if o.owed > 0 {
		o.send(o.responses.batch[:o.owed*len(o.responses.each[0])])
		o.owed = 0
	}
}

func (o *output) send(p []byte) {
	if !o.failed {
		_, err := o.conn.Write(p)
		o.failed = err != nil
	}
}
