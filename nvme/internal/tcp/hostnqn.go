package tcp

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"strings"
	"unicode"
)

const (
	maxNQNLen     = 223
	uuidNQNPrefix = "nqn.2014-08.org.nvmexpress:uuid:"
)

// A hostIdentity is how a target knows us, as what NVMe calls a host.
type hostIdentity struct {
	nqn string
	id  [16]byte
}

// identityOf takes the ID from the NQN, because a target may insist that the two always go together.
func identityOf(nqn string) hostIdentity {
	digits := strings.ReplaceAll(strings.TrimPrefix(nqn, uuidNQNPrefix), "-", "")
	if id, err := hex.DecodeString(digits); err == nil && len(id) == 16 {
		return hostIdentity{nqn, [16]byte(id)}
	}
	return hostIdentity{nqn, uuidOf([]byte(nqn))}
}

// DefaultHostNQN is a stable name for Duet on this machine. It is not the
// kernel's, in /etc/nvme/hostnqn, so that a target can admit one and keep the other out.
func DefaultHostNQN() string {
	seed, _ := os.ReadFile("/etc/machine-id")
	if len(seed) == 0 {
		name, _ := os.Hostname()
		seed = []byte(name)
	}
	return uuidNQNPrefix + formatUUID(uuidOf(seed))
}

// uuidOf makes a version 8 UUID (RFC 9562) that does not give its seed away.
func uuidOf(seed []byte) [16]byte {
	sum := sha256.Sum256(append([]byte("duet nvme host "), seed...))
	sum[6], sum[8] = sum[6]&0x0f|0x80, sum[8]&0x3f|0x80
	return [16]byte(sum[:])
}

func formatUUID(u [16]byte) string {
	return fmt.Sprintf("%x-%x-%x-%x-%x", u[:4], u[4:6], u[6:8], u[8:10], u[10:])
}

// validNQN does not ask for the "nqn." form, as Linux lets a subsystem have any name.
func validNQN(s string) bool {
	return s != "" && len(s) <= maxNQNLen && !strings.ContainsFunc(s, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
}
