package launch

import (
	"io/fs"
	"os"
	"strconv"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSupervisorWarning(t *testing.T) {
	const host, container = "pid:[4026531836]", "pid:[4026532200]"
	service := map[string]string{"INVOCATION_ID": "1"}
	for name, c := range map[string]struct {
		pid                            int
		env                            map[string]string
		namespace, group, parent, init string
		want                           string
	}{
		"a shell":                 {pid: 9, namespace: host, parent: "1", init: "systemd"},
		"a terminal's scope":      {pid: 9, env: service, namespace: host, group: "0::/user@0.service/a.scope\n"},
		"a service":               {pid: 9, env: service, namespace: host, group: "0::/system.slice/a.service\n", want: serviceWarning},
		"a service that is ready": {pid: 9, env: map[string]string{"INVOCATION_ID": "1", SetUpVariable: "1"}, namespace: host, group: "0::/a.service\n"},
		"the first process":       {pid: 1, env: map[string]string{SetUpVariable: "1"}, namespace: container, parent: "0", want: containerWarning},
		"under tini":              {pid: 7, namespace: container, parent: "1", init: "tini", want: containerWarning},
		"under duet run":          {pid: 7, env: map[string]string{SetUpVariable: "1"}, namespace: container, parent: "1", init: "duet"},
		"joined to a container":   {pid: 7, namespace: container, parent: "0", init: "sleep"},
		"in a whole system":       {pid: 7, namespace: container, parent: "1", init: "systemd"},
	} {
		proc := fstest.MapFS{
			"self/ns/pid": {Mode: fs.ModeSymlink, Data: []byte(c.namespace)},
			"self/cgroup": {Data: []byte(c.group)},
			"self/stat":   {Data: []byte("7 (a) b) S " + c.parent + " 7")},
			"1/stat":      {Data: []byte("1 (" + c.init + ") S 0 1")},
		}
		assert.Equal(t, c.want, supervisorWarning(c.pid, func(key string) string { return c.env[key] }, proc), name)
	}
}

func TestDropInIsWhatTheWarningAsksFor(t *testing.T) {
	dropIn, err := os.ReadFile("../../../packaging/duet-finisher.conf")
	require.NoError(t, err)
	for _, setting := range []string{"KillMode=process", "Environment=" + SetUpVariable + "=1"} {
		assert.Contains(t, string(dropIn), "\n"+setting+"\n")
		assert.Contains(t, serviceWarning, setting)
	}
}

func FuzzNameAndParent(f *testing.F) {
	f.Add("a) S 1 (b", uint(7))
	f.Fuzz(func(t *testing.T, name string, parent uint) {
		number := strconv.FormatUint(uint64(parent), 10)
		proc := fstest.MapFS{"1/stat": {Data: []byte("1 (" + name + ") S " + number + " 1")}, "2/stat": {Data: []byte(name)}}
		gotName, gotParent := NameAndParent(proc, "1")
		assert.Equal(t, name, gotName)
		assert.Equal(t, number, gotParent)
		assert.NotPanics(t, func() { NameAndParent(proc, "2") })
	})
}
