package setid

import "io/fs"

// Drop returns what is left of mode once the file changes hands, or a user other than root writes to it.
func Drop(mode fs.FileMode) fs.FileMode {
	const groupExecutes = 0o010
	switch {
	case mode.IsDir():
		return mode
	case mode&groupExecutes == 0: // then the group's bit grants nothing
		return mode &^ fs.ModeSetuid
	}
	return mode &^ (fs.ModeSetuid | fs.ModeSetgid)
}
