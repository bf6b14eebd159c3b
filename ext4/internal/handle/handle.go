package handle

import "github.com/duet/duet/ext4/internal/volume"

// A Handle lets a public type carry a volume, by embedding, without showing it.
type Handle struct{ volume *volume.Volume }

// New returns a handle on v.
func New(v *volume.Volume) Handle { return Handle{v} }

func (h Handle) unwrap() Handle { return h }

// Of returns what New was given, for a value that embeds a Handle.
func Of(carrier interface{ unwrap() Handle }) *volume.Volume { return carrier.unwrap().volume }
