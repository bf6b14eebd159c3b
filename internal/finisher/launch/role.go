package launch

import "time"

// ProcessName is the finisher's first argument, and its name in ps.
const ProcessName = "duet-finisher"

// A Role is what a finisher finishes.
type Role string

// The values are those of roleVariable, which a duet command of another release may read.
const (
	Link   Role = "1"
	Volume Role = "volume"
)

// roleVariable marks the process too, since an emulator may replace the first argument.
const roleVariable = "DUET_IS_FINISHER"

// The descriptors that the process starts with.
const (
	programSocketFD = 3 + iota
	programStatusFD // the program's /proc/self/status
)

// startLimit bounds each wait for a process that is starting. The initialisers of other packages may run in it.
const startLimit = 10 * time.Second
