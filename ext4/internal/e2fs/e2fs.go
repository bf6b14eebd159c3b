package e2fs

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/faultdisk"
	"github.com/duet/duet/internal/testkit/testenv"
)

// config stands in for the machine's mke2fs.conf, with the defaults of version 1.47.0 in Debian 12.
const config = `[defaults]
base_features = sparse_super,large_file,filetype,resize_inode,dir_index,ext_attr
blocksize = 4096
inode_size = 256
inode_ratio = 16384
[fs_types]
ext2 = {
}
ext3 = {
features = has_journal
}
ext4 = {
features = has_journal,extent,huge_file,flex_bg,metadata_csum,64bit,dir_nlink,extra_isize
}
small = {
blocksize = 1024
inode_ratio = 4096
}
floppy = {
blocksize = 1024
inode_ratio = 8192
}
`

// Find locates a program, also where only root's PATH looks.
func Find(t testing.TB, name string) string {
	t.Helper()
	for _, path := range []string{name, "/usr/sbin/" + name, "/sbin/" + name} {
		if found, err := exec.LookPath(path); err == nil {
			return found
		}
	}
	testenv.Missing(t, name+" is not installed (package e2fsprogs)")
	return ""
}

func command(t testing.TB, name string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(Find(t, name), args...)
	cmd.Env = append(os.Environ(), "LC_ALL=C", "TZ=UTC", "E2FSCK_CONFIG=/dev/null", "DEBUGFS_PAGER=__none__")
	// e2fsck reads a coarser clock than Go's, and remarks on a time that is ahead of it.
	cmd.Env = append(cmd.Env, fmt.Sprint("E2FSCK_TIME=", time.Now().Add(time.Minute).Unix()))
	return cmd
}

// An Image is a disk in a file.
type Image struct {
	t    testing.TB
	Path string
}

// At returns the Image in an existing file.
func At(t testing.TB, path string) Image { return Image{t, path} }

// Save copies a disk to a file, which lasts until Remove or the test's end.
func Save(t testing.TB, d *faultdisk.Disk) Image {
	t.Helper()
	file, err := os.Create(filepath.Join(t.TempDir(), "disk.img"))
	require.NoError(t, err)
	defer file.Close()
	require.NoError(t, file.Truncate(d.Size()))
	require.NoError(t, d.Save(file))
	return Image{t, file.Name()}
}

// Remove frees the file early.
func (i Image) Remove() { require.NoError(i.t, os.Remove(i.Path)) }

// Load copies the file to a disk.
func (i Image) Load() *faultdisk.Disk {
	i.t.Helper()
	image, err := os.ReadFile(i.Path)
	require.NoError(i.t, err)
	return faultdisk.FromImage(image)
}

// Format runs mke2fs on a new file. The type is ext4 unless args start with -t.
func Format(t testing.TB, size int64, args ...string) Image {
	t.Helper()
	return Save(t, faultdisk.New(size)).Format(args...)
}

// Format runs mke2fs, which leaves alone the blocks that it need not write.
func (i Image) Format(args ...string) Image {
	i.t.Helper()
	if len(args) == 0 || args[0] != "-t" {
		args = append([]string{"-t", "ext4"}, args...)
	}
	configPath := filepath.Join(filepath.Dir(i.Path), "mke2fs.conf")
	require.NoError(i.t, os.WriteFile(configPath, []byte(config), 0o600))
	const id = "0e5b7c1a-52d4-4f0b-9c39-6a1f83d2b7e4" // fixed, so that a failure can be repeated
	fixed := []string{"-q", "-F", "-U", id, "-E", "nodiscard,lazy_itable_init=1,hash_seed=" + id}
	cmd := command(i.t, "mke2fs", append(append(fixed, args...), i.Path)...)
	cmd.Env = append(cmd.Env, "MKE2FS_CONFIG="+configPath)
	output, err := cmd.CombinedOutput()
	require.NoError(i.t, err, "%s", output)
	return i
}

// Run runs a program on the file, and returns its output and exit status.
func (i Image) Run(name string, args ...string) (output string, status int) {
	i.t.Helper()
	cmd := command(i.t, name, append(args, i.Path)...)
	out, err := cmd.CombinedOutput()
	require.NotNil(i.t, cmd.ProcessState, "%v", err)
	return string(out), cmd.ProcessState.ExitCode()
}

var advisedCommand = regexp.MustCompile(`: ((?:mke2fs|tune2fs) [^:]*?) DEVICE-OR-IMAGE(?: && (.*) DEVICE-OR-IMAGE)?$|with (e2fsck -f)$`)

// Follow runs on the file the commands that an error advises, and answers yes to their questions.
func (i Image) Follow(advice error) Image {
	i.t.Helper()
	require.Error(i.t, advice)
	commands := advisedCommand.FindStringSubmatch(advice.Error())
	require.NotNil(i.t, commands, "no command in: %v", advice)
	for _, line := range commands[1:] {
		switch words := strings.Fields(line); {
		case len(words) == 0:
		case words[0] == "mke2fs":
			i.Format(words[1:]...)
		case words[0] == "e2fsck":
			output, status := i.Run("e2fsck", append(words[1:], "-y")...)
			require.LessOrEqual(i.t, status, 1, output)
		default:
			output, status := i.Run(words[0], words[1:]...)
			require.Zero(i.t, status, output)
		}
	}
	return i
}

// Check requires that e2fsck -fn finds nothing to fix, not even what it does not count as an error.
func (i Image) Check() {
	i.t.Helper()
	output, status := i.Run("e2fsck", "-fn")
	require.Zero(i.t, status, output)
	require.NotContains(i.t, strings.ReplaceAll(output, "Optimize? no", ""), "? no")
	require.NotContains(i.t, output, "skipping journal recovery")
}

// Check is Image.Check for a disk.
func Check(t testing.TB, d *faultdisk.Disk) {
	t.Helper()
	image := Save(t, d)
	image.Check()
	image.Remove()
}

// Ask returns what debugfs prints for one request.
func (i Image) Ask(request string) []byte {
	i.t.Helper()
	return i.debugfs(nil, "-R", request)
}

// Edit has debugfs carry out requests that write.
func (i Image) Edit(requests ...string) Image {
	i.t.Helper()
	i.debugfs(requests, "-w", "-f", "-")
	return i
}

func (i Image) debugfs(input []string, args ...string) []byte {
	i.t.Helper()
	var complaints bytes.Buffer
	cmd := command(i.t, "debugfs", append(args, i.Path)...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(strings.Join(input, "\n")+"\n"), &complaints
	output, err := cmd.Output()
	require.NoError(i.t, err, complaints.String())
	_, afterBanner, _ := strings.Cut(complaints.String(), "\n")
	require.Empty(i.t, afterBanner)
	return output
}
