package block

import (
	"fmt"
	"os"
	"syscall"
)

// A Status is why a command failed, on any transport: NVMe's status code type
// in the high byte and its status code in the low one (base specification,
// "Status Field"). Zero is success, and is never used as an error.
type Status uint16

// The statuses that Duet itself gives or acts on.
const (
	StatusInvalidOpcode      Status = 0x001
	StatusInvalidField       Status = 0x002
	StatusDataTransfer       Status = 0x004
	StatusInternal           Status = 0x006
	StatusAbortRequested     Status = 0x007
	StatusQueueDeleted       Status = 0x008
	StatusInvalidNamespace   Status = 0x00b
	StatusSanitizeInProgress Status = 0x01d
	StatusWriteProtected     Status = 0x020
	StatusInterrupted        Status = 0x021
	StatusTransientFault     Status = 0x022
	StatusOutOfRange         Status = 0x080
	StatusCapacityExceeded   Status = 0x081
	StatusNamespaceNotReady  Status = 0x082
	StatusFormatInProgress   Status = 0x084
	StatusReadOnlyRange      Status = 0x182
	StatusWriteFault         Status = 0x280
	StatusUnrecoveredRead    Status = 0x281

	// StatusHostPath is for a command lost with the way to its device.
	StatusHostPath Status = 0x370
	// StatusTimeout is for a command that Duet gave up on at its timeout.
	StatusTimeout Status = 0x371
)

var statusNames = map[Status]string{
	StatusInvalidOpcode:      "invalid command opcode",
	StatusInvalidField:       "invalid field in command",
	0x003:                    "command ID conflict",
	StatusDataTransfer:       "data transfer error",
	0x005:                    "aborted by power loss",
	StatusInternal:           "internal error",
	StatusAbortRequested:     "command abort requested",
	StatusQueueDeleted:       "aborted by submission queue deletion",
	StatusInvalidNamespace:   "invalid namespace or format",
	0x00c:                    "command sequence error",
	0x00d:                    "invalid SGL segment descriptor",
	0x00e:                    "invalid number of SGL descriptors",
	0x00f:                    "data SGL length invalid",
	0x011:                    "SGL descriptor type invalid",
	0x013:                    "PRP offset invalid",
	0x015:                    "operation denied",
	0x016:                    "SGL offset invalid",
	0x018:                    "host identifier inconsistent format",
	0x019:                    "keep alive timer expired",
	0x01a:                    "keep alive timeout invalid",
	0x01c:                    "sanitize failed",
	StatusSanitizeInProgress: "sanitize in progress",
	StatusWriteProtected:     "namespace is write protected",
	StatusInterrupted:        "command interrupted",
	StatusTransientFault:     "transient transport error",
	StatusOutOfRange:         "LBA out of range",
	StatusCapacityExceeded:   "capacity exceeded",
	StatusNamespaceNotReady:  "namespace not ready",
	0x083:                    "reservation conflict",
	StatusFormatInProgress:   "format in progress",
	0x100:                    "completion queue invalid",
	0x101:                    "invalid queue identifier",
	0x102:                    "invalid queue size",
	0x103:                    "abort command limit exceeded",
	0x108:                    "invalid interrupt vector",
	0x109:                    "invalid log page",
	0x10c:                    "invalid queue deletion",
	0x180:                    "conflicting attributes",
	0x181:                    "invalid protection information",
	StatusReadOnlyRange:      "attempted write to read-only range",
	0x183:                    "command size limit exceeded",
	StatusWriteFault:         "write fault",
	StatusUnrecoveredRead:    "unrecovered read error",
	0x282:                    "end-to-end guard check error",
	0x283:                    "end-to-end application tag check error",
	0x284:                    "end-to-end reference tag check error",
	0x285:                    "compare failure",
	0x286:                    "access denied",
	0x287:                    "deallocated or unwritten logical block",
	0x300:                    "internal path error",
	0x301:                    "asymmetric access persistent loss",
	0x302:                    "asymmetric access inaccessible",
	0x303:                    "asymmetric access transition",
	0x360:                    "controller pathing error",
	StatusHostPath:           "host pathing error",
	StatusTimeout:            "timed out and aborted by the host",
}

// Error names the status as the commands for I/O use it. Codes from 0x180 to
// 0x1bf mean something else in the answer to a fabrics command.
func (s Status) Error() string {
	name, ok := statusNames[s]
	if !ok {
		name = "unknown error"
	}
	return fmt.Sprintf("%s (NVMe status %#03x)", name, uint16(s))
}

// Is matches the errno that a file would give for the same failure, and
// os.ErrDeadlineExceeded for a timeout.
func (s Status) Is(target error) bool {
	if s == StatusTimeout && (target == os.ErrDeadlineExceeded || target == syscall.ETIMEDOUT) {
		return true
	}
	return target == s.errno()
}

// Timeout is for os.IsTimeout.
func (s Status) Timeout() bool { return s == StatusTimeout }

func (s Status) errno() syscall.Errno {
	switch s {
	case StatusCapacityExceeded:
		return syscall.ENOSPC
	case StatusWriteProtected, StatusReadOnlyRange:
		return syscall.EROFS
	case StatusInvalidField, StatusOutOfRange:
		return syscall.EINVAL
	case StatusInvalidOpcode:
		return syscall.ENOTSUP
	default:
		return syscall.EIO
	}
}

// MediaError is the status of op on a device that says only that it failed.
func MediaError(op Op) Status {
	if op == Read {
		return StatusUnrecoveredRead
	}
	return StatusWriteFault
}
