package libos_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/libos"
	tp "github.com/duet/duet/libos/internal/testpair"
	"github.com/duet/duet/nic/ring"
)

// configFrom returns the configuration of an environment such as "A=1 B=2", and the log that it writes to.
func configFrom(t *testing.T, environment string) (libos.Config, *tp.Log) {
	for entry := range strings.FieldsSeq(environment) {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv(name, value)
	}
	config, err := libos.ConfigFromEnv()
	require.NoError(t, err)
	log := new(tp.Log)
	config.Logger = log.Logger()
	return config, log
}

func TestAMistakeInTheEnvironmentGetsOneWarning(t *testing.T) {
	for environment, want := range map[string]string{
		"DUET_LNK=xdp:eth0":                         `DUET_LNK.*did you mean DUET_LINK\?`,
		"duet_link=xdp:eth0":                        `duet_link.*did you mean DUET_LINK\?`,
		"DEUT_LINK=shared":                          `DEUT_LINK.*did you mean DUET_LINK\?`,
		"DUET_INTERFACE=xdp:eth0":                   `DUET_INTERFACE.*did you mean DUET_LINK\?`,
		"DUET_ADDRESS=198.18.0.2/24":                `DUET_ADDRESS.*did you mean DUET_ADDR\?`,
		"DUET_COLOUR=secret":                        `DUET_COLOUR.* is not a setting`,
		"DUET_ADDR=198.18.0.2/24":                   `DUET_ADDR has no effect, because DUET_LINK is not set`,
		"DUET_GATEWAY=198.18.0.1 DUET_VLAN=7":       `DUET_GATEWAY and DUET_VLAN have no effect`,
		"DUET_LNK=xdp:eth0 DUET_ADDR=198.18.0.2/24": `did you mean DUET_LINK\?.*DUET_ADDR has no effect`,
		"DUET_LINK=kernel DUET_ADDR=198.18.0.2/24":  "",
		"DUET_QUEUES=2 OUT_DIR=/tmp DUET_SERVICE_HOST=198.18.0.1 DUET_PORT=tcp://198.18.0.1:80 DUET_KV_PORT_80_TCP=x": "",
	} {
		t.Run(environment, func(t *testing.T) {
			config, log := configFrom(t, environment)
			tp.Open(t, config)
			if want == "" {
				assert.Empty(t, log.Warnings())
				return
			}
			require.Len(t, log.Warnings(), 1)
			assert.Regexp(t, want, log.Warnings()[0])
			assert.Empty(t, log.With("secret"))
		})
	}
}

func TestAConfigInCodeIsWarnedOfItsOwnMistakesOnly(t *testing.T) {
	t.Setenv("DUET_LNK", "xdp:eth0")
	log := new(tp.Log)
	tp.Open(t, libos.Config{Addr: "198.18.0.2/24", Logger: log.Logger()})
	require.Len(t, log.Warnings(), 1)
	assert.Contains(t, log.Warnings()[0], "Config.Addr has no effect, because Config.Link is not set")
	assert.Empty(t, log.With("DUET_"))
}

func TestNoVariableThatDuetReadsIsTakenForAMistake(t *testing.T) {
	read := regexp.MustCompile(`(?:Getenv\(|LookupEnv\(|Variable\s+= )"(DUET_[A-Z_]+)"`)
	var names []string
	require.NoError(t, filepath.WalkDir("..", func(path string, _ fs.DirEntry, err error) error {
		if err == nil && strings.HasSuffix(path, ".go") {
			source, _ := os.ReadFile(path)
			for _, match := range read.FindAllSubmatch(source, -1) {
				names = append(names, string(match[1]))
			}
		}
		return nil
	}))
	require.Contains(t, names, "DUET_OUTLIVE")
	for _, name := range names {
		t.Setenv(name, os.Getenv(name))
	}
	config, log := configFrom(t, "")
	tp.Open(t, config)
	assert.Empty(t, log.Warnings())
}

func TestAnErrorNamesTheSettingAsItWasGiven(t *testing.T) {
	config, _ := configFrom(t, "DUET_LINK=tap:unopened DUET_ADDR=198.18.0.2")
	assert.ErrorContains(t, second(libos.New(config)), "duet: DUET_ADDR: 198.18.0.2 lacks")
	config.Addr = "198.18.0.3"
	assert.ErrorContains(t, second(libos.New(config)), "duet: Config.Addr: 198.18.0.3 lacks")
	config.Addr = "host"
	assert.Regexp(t, "Config.Addr=host needs .* use DUET_LINK=", second(libos.New(config)))

	for want, config := range map[string]libos.Config{
		"Config.Link": {Link: "eth0"}, "Config.Queues": {Queues: -1}, "Config.Memory": {Memory: 1}, "Config.Poll": {Poll: "fast"},
		"Config.DNS": {DNS: "dns.test"}, "Config.Addr is not set": {Link: "tap:unopened"},
		"Config.Gateway": {Link: "tap:unopened", Addr: "198.18.0.2/24", Gateway: "router"},
		"Config.Dir":     {Link: "shared", Dir: filepath.Dir(tp.SocketPath(t))},
	} {
		_, err := libos.New(config)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "DUET_")
	}
	link, _ := ring.Pair(tp.MTU, 1)
	assert.ErrorContains(t, second(tp.OpenOn(t, link, tp.ServerHost).Listen("tcp", "198.18.9.9:80")), "listen on Config.Addr")
}
