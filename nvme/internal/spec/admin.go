package spec

// The sizes of the data that admin commands return, in bytes.
const (
	IdentifySize  = 4096
	HealthLogSize = 512
)

// Log pages.
const (
	LogHealth    = 0x02
	LogDiscovery = 0x70
)

// AllNamespaces stands for the whole controller. No namespace has this number.
const AllNamespaces = 0xffffffff

// What Identify returns (CNS).
const (
	CNSNamespace        = 0
	CNSController       = 1
	CNSActiveNamespaces = 2
)

// IdentifyController asks for what [ParseController] reads.
func IdentifyController() Command { return Command{Opcode: OpIdentify, Dword10: CNSController} }

// IdentifyNamespace asks for what [ParseNamespace] reads.
func IdentifyNamespace(id uint32) Command {
	return Command{Opcode: OpIdentify, Namespace: id, Dword10: CNSNamespace}
}

// IdentifyActiveNamespaces asks for what [ParseActiveNamespaces] reads.
func IdentifyActiveNamespaces() Command {
	return Command{Opcode: OpIdentify, Dword10: CNSActiveNamespaces}
}

// GetLogPage asks for size bytes of a log from offset. Both are multiples of four.
func GetLogPage(log uint8, namespace uint32, offset uint64, size int) Command {
	dwords := uint32(size/4 - 1)
	return Command{
		Opcode: OpGetLogPage, Namespace: namespace,
		Dword10: dwords<<16 | uint32(log), Dword11: dwords >> 16,
		Dword12: uint32(offset), Dword13: uint32(offset >> 32),
	}
}

// GetHealthLog asks for what [ParseHealth] reads.
func GetHealthLog() Command { return GetLogPage(LogHealth, AllNamespaces, 0, HealthLogSize) }

// SetQueueCount asks for n pairs of I/O queues. See [GrantedQueues].
func SetQueueCount(n int) Command {
	const numberOfQueues = 0x07
	return Command{Opcode: OpSetFeatures, Dword10: numberOfQueues, Dword11: uint32(n-1)<<16 | uint32(n-1)}
}

// GrantedQueues reads the result of [SetQueueCount], which may be more than was asked for.
func GrantedQueues(result uint64) int { return int(min(uint16(result), uint16(result>>16))) + 1 }

// KeepAlive restarts the controller's keep-alive timer.
func KeepAlive() Command { return Command{Opcode: OpKeepAlive} }

// Abort asks the controller to end a command. It need not comply.
func Abort(queue, id uint16) Command {
	return Command{Opcode: OpAbort, Dword10: uint32(id)<<16 | uint32(queue)}
}

const contiguous = 1

// CreateCompletionQueue makes a PCIe completion queue at address.
func CreateCompletionQueue(queue uint16, entries int, address uint64) Command {
	return Command{
		Opcode: OpCreateCompletionQueue, Pointer: [2]uint64{address},
		Dword10: uint32(entries-1)<<16 | uint32(queue), Dword11: contiguous,
	}
}

// InterruptOn is the bits of [CreateCompletionQueue]'s Dword11 that make the queue interrupt.
func InterruptOn(vector uint16) uint32 { return uint32(vector)<<16 | 1<<1 }

// CreateSubmissionQueue makes a PCIe submission queue at address, for the completion queue of the same number.
func CreateSubmissionQueue(queue uint16, entries int, address uint64) Command {
	return Command{
		Opcode: OpCreateSubmissionQueue, Pointer: [2]uint64{address},
		Dword10: uint32(entries-1)<<16 | uint32(queue), Dword11: uint32(queue)<<16 | contiguous,
	}
}

// DeleteSubmissionQueue must come before [DeleteCompletionQueue].
func DeleteSubmissionQueue(queue uint16) Command {
	return Command{Opcode: OpDeleteSubmissionQueue, Dword10: uint32(queue)}
}

// DeleteCompletionQueue undoes [CreateCompletionQueue].
func DeleteCompletionQueue(queue uint16) Command {
	return Command{Opcode: OpDeleteCompletionQueue, Dword10: uint32(queue)}
}
