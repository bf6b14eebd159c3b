package hooks

import "github.com/duet/duet/unmodified/stdedit"

// Packages returns the changes to each package.
func Packages() []stdedit.Package { return nil }
