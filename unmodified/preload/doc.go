// Package preload is linked into every program that `duet go` builds, and is initialised first.
package preload

import _ "github.com/duet/duet/libos"
