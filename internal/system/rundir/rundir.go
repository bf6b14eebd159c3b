package rundir

import (
	"os"
	"path/filepath"
	"strings"
)

// System is the folder of a netd that root runs.
const System = "/run/duet"

// Own returns the folder that this process would make: dir if that is set,
// else DUET_DIR, else the user's.
func Own(dir string) string { return Search(dir)[0] }

// Search returns the folders to look for netd in.
func Search(dir string) []string {
	for _, given := range []string{dir, os.Getenv("DUET_DIR")} {
		given = strings.TrimSpace(given)
		if given != "" {
			return []string{given}
		}
	}
	if runtime := os.Getenv("XDG_RUNTIME_DIR"); runtime != "" && os.Geteuid() != 0 {
		return []string{filepath.Join(runtime, "duet"), System}
	}
	return []string{System}
}
