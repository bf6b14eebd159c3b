package guest

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Image returns QEMU's arguments that make the raw image at path a drive called id.
func Image(id, path string) []string {
	return []string{"-drive", "if=none,format=raw,discard=unmap,id=" + id + ",file=" + strings.ReplaceAll(path, ",", ",,")}
}

// NVMe returns QEMU's arguments for a controller, whose serial number is
// [Slot.ID]. The options are those of QEMU's device nvme, such as "drive=ID"
// for a single namespace.
func NVMe(s Slot, options ...string) []string {
	device := fmt.Sprintf("nvme,id=%s,serial=%[1]s,addr=%02x.0", s.ID(), uint8(s))
	return []string{"-device", strings.Join(append([]string{device}, options...), ",")}
}

// Namespace returns QEMU's arguments for namespace n of the controller in s,
// on the drive called id. The options are those of QEMU's device nvme-ns.
func Namespace(s Slot, n int, id string, blockSize int, options ...string) []string {
	device := fmt.Sprintf("nvme-ns,bus=%s,nsid=%d,drive=%s,logical_block_size=%d,physical_block_size=%[4]d", s.ID(), n, id, blockSize)
	return []string{"-device", strings.Join(append([]string{device}, options...), ",")}
}

// ID is QEMU's name for the slot's controller or NIC.
func (s Slot) ID() string { return fmt.Sprintf("slot%d", s) }

// AwaitFile waits for a device file, which a driver makes some time after it has loaded.
func AwaitFile(t testing.TB, path string) {
	t.Helper()
	require.Eventually(t, func() bool {
		_, err := os.Stat(path)
		return err == nil
	}, 2*time.Minute, 20*time.Millisecond, "%s never appeared; add its driver to the machine's modules", path)
}
