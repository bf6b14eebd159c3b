package libos

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"slices"
	"strings"
)

// otherVariables are the user's settings that other parts of Duet read.
var otherVariables = []string{"DUET_DPDK_ARGS", "DUET_EXCEPT", "DUET_GO_SOURCE", "DUET_MOUNT", "DUET_OUTLIVE"}

// notASetting matches the variables that Duet passes to its own processes and
// tests, and those that Kubernetes and Docker define for a service named duet.
var notASetting = regexp.MustCompile(`^DUET_(IS_FINISHER|GUEST|FINISHER_.*|TEST_.*|(.*_)?(SERVICE_.*|PORT|PORT_\d.*))$`)

// warnOfMistakes logs one warning if some settings have no effect, and were probably meant to have one.
func (c Config) warnOfMistakes() {
	var mistakes []string
	if c.fromEnv != nil {
		mistakes = misspeltVariables(os.Environ())
	}
	if ignored := c.ignoredWithoutLink(); ignored != "" {
		mistakes = append(mistakes, c.names().Replace(ignored+" no effect, because DUET_LINK is not set and the link is local; set it to a link such as xdp:IFACE"))
	}
	if len(mistakes) > 0 {
		cmp.Or(c.Logger, slog.Default()).Warn("duet: " + strings.Join(mistakes, " | "))
	}
}

// ignoredWithoutLink returns a subject and its verb, such as "DUET_ADDR has". A link that
// is explicitly local or kernel is no mistake: that is how a deployment is switched back.
func (c Config) ignoredWithoutLink() string {
	var names []string
	for _, v := range variables {
		if v.needsLink && !v.same(&c, new(Config)) {
			names = append(names, v.name)
		}
	}
	switch {
	case len(names) == 0 || c.Device != nil || strings.TrimSpace(c.Link) != "":
		return ""
	case len(names) == 1:
		return names[0] + " has"
	}
	return strings.Join(names, " and ") + " have"
}

// misspeltVariables describes the entries of environ that look like Duet's settings, but are not. It quotes no value, since one may be a secret.
func misspeltVariables(environ []string) (mistakes []string) {
	known := slices.Clone(otherVariables)
	for _, v := range variables {
		known = append(known, v.name)
	}
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		if slices.Contains(known, name) || notASetting.MatchString(name) {
			continue
		}
		if meant := likelyMeant(strings.ToUpper(name), value, known); meant != "" {
			mistakes = append(mistakes, fmt.Sprintf("%q is not a setting, and is ignored; did you mean %s?", name, meant))
		} else if strings.HasPrefix(name, "DUET_") {
			mistakes = append(mistakes, fmt.Sprintf("%q is not a setting, and is ignored; docs/adopting.md lists the settings", name))
		}
	}
	slices.Sort(mistakes)
	return mistakes
}

// likelyMeant returns the known variable that name was probably meant to be, or nothing.
func likelyMeant(name, value string, known []string) string {
	nearest := slices.MinFunc(known, func(a, b string) int { return editDistance(name, a) - editDistance(name, b) })
	distance := editDistance(name, nearest)
	if distance <= 1 {
		return nearest
	}
	// Two edits lead from other programs' variables to Duet's, as from OUT_DIR to DUET_DIR.
	if !strings.HasPrefix(name, "DUET_") {
		return ""
	}
	if link, err := parseLink(value); err == nil && link.device != "" {
		return "DUET_LINK"
	}
	if i := slices.IndexFunc(known, func(k string) bool { return strings.HasPrefix(name, k) || strings.HasPrefix(k, name) }); i >= 0 {
		return known[i] // as for DUET_ADDRESS and DUET_MEM
	}
	if distance == 2 {
		return nearest
	}
	return ""
}

// editDistance counts the insertions, deletions, replacements and swaps of adjacent bytes that turn a into b.
func editDistance(a, b string) int {
	before, last, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := 1; i <= len(a); i++ {
		before, last, row = last, row, before
		row[0] = i
		for j := 1; j <= len(b); j++ {
			row[j] = 1 + min(last[j], row[j-1], last[j-1])
			if a[i-1] == b[j-1] {
				row[j] = min(row[j], last[j-1])
			} else if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				row[j] = min(row[j], before[j-2]+1)
			}
		}
	}
	return row[len(b)]
}
