package libos

import (
	"os"
	"strings"
)

// A variable is an environment variable that sets a field of Config.
type variable struct {
	name, field string
	same        func(a, b *Config) bool
	// needsLink is true if the links local and kernel ignore it.
	needsLink bool
}

func newVariable[T comparable](name, field string, needsLink bool, get func(*Config) T) variable {
	return variable{name, "Config." + field, func(a, b *Config) bool { return get(a) == get(b) }, needsLink}
}

var variables = []variable{
	newVariable("DUET_LINK", "Link", false, func(c *Config) string { return c.Link }),
	newVariable("DUET_ADDR", "Addr", true, func(c *Config) string { return strings.TrimSpace(c.Addr) }),
	newVariable("DUET_GATEWAY", "Gateway", true, func(c *Config) string { return strings.TrimSpace(c.Gateway) }),
	newVariable("DUET_ROUTES", "Routes", true, func(c *Config) string { return strings.TrimSpace(c.Routes) }),
	newVariable("DUET_VLAN", "VLAN", true, func(c *Config) int { return c.VLAN }),
	newVariable("DUET_DNS", "DNS", false, func(c *Config) string { return c.DNS }),
	newVariable("DUET_QUEUES", "Queues", false, func(c *Config) int { return c.Queues }),
	newVariable("DUET_POLL", "Poll", false, func(c *Config) string { return c.Poll }),
	newVariable("DUET_MEMORY", "Memory", false, func(c *Config) int { return c.Memory }),
	newVariable("DUET_NAME", "Name", false, func(c *Config) string { return c.Name }),
	newVariable("DUET_DIR", "Dir", false, func(c *Config) string { return c.Dir }),
	newVariable("DUET_NETD_USER", "NetdUser", false, func(c *Config) string { return c.NetdUser }),
	newVariable("DUET_TAKEOVER", "Takeover", true, func(c *Config) bool { return c.Takeover }),
}

// settingNames rewrites a message so that it names each setting as the user gave it.
//
// Drivers, netd and this package all write their messages with the names of
// variables, such as DUET_ADDR. Those that the caller set in code become Config.Addr here.
type settingNames struct{ *strings.Replacer }

func (c Config) names() settingNames {
	var pairs []string
	for _, v := range variables {
		fromEnv := c.fromEnv != nil && v.same(&c, c.fromEnv)
		if v.name == "DUET_DIR" && c.Dir == "" && os.Getenv(v.name) != "" { // which every stack falls back on
			fromEnv = true
		}
		if fromEnv {
			continue
		}
		if v.name == "DUET_TAKEOVER" {
			pairs = append(pairs, v.name+"=1", v.field+"=true")
		}
		pairs = append(pairs, v.name, v.field)
	}
	return settingNames{strings.NewReplacer(pairs...)}
}

// apply returns err with its text rewritten. It still matches what err matches.
func (n settingNames) apply(err error) error {
	if text := n.Replace(err.Error()); text != err.Error() {
		return &renamedError{text, err}
	}
	return err
}

type renamedError struct {
	text string
	err  error
}

func (e *renamedError) Error() string { return e.text }
func (e *renamedError) Unwrap() error { return e.err }
