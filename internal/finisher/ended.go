package finisher

import "net/netip"

// endedStreams are the streams that Config.Ended has yet to be told of. There are at most as many as were adopted.
type endedStreams []struct{ local, remote netip.AddrPort }

func (e *endedStreams) add(local, remote netip.AddrPort) {
	*e = append(*e, struct{ local, remote netip.AddrPort }{local, remote})
}

// report empties the list. tell may be nil.
func (e *endedStreams) report(tell func(local, remote netip.AddrPort)) {
	for _, stream := range *e {
		if tell != nil {
			tell(stream.local, stream.remote)
		}
	}
	*e = (*e)[:0]
}
