package duet

import "embed"

// Source holds the part of this module that `duet go` links into a program. It lies at the
// module's root because a package can embed only what is beneath it.
//
//go:embed go.mod go.sum ext4 fetchcache internal libos nic nvme switcher tcpip all:unmodified vif
var Source embed.FS
