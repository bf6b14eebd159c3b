package gocmd

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// releases are the releases of Go whose standard library and object files duet go knows.
var releases = []string{"go1.26", "go1.27"}

// patchVersion matches a final version, which experiments or a vendor's name may follow.
var patchVersion = regexp.MustCompile(`^(go1\.\d+)\.\d+($|[ -])`)

// releaseOf returns the release that a version such as "go1.26.8" belongs to, if it is supported.
func releaseOf(version string) (string, error) {
	if match := patchVersion.FindStringSubmatch(version); match != nil && slices.Contains(releases, match[1]) {
		return match[1], nil
	}
	return "", fmt.Errorf("duet go supports %s.x, not %s; choose one with GOTOOLCHAIN, as in GOTOOLCHAIN=%s.0, or get a newer duet",
		strings.Join(releases, ".x and "), version, releases[len(releases)-1])
}
