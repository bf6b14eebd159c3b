package spec

// An Opcode says what a command does. Admin and I/O queues each have their own.
type Opcode uint8

// The admin commands that we use.
const (
	OpDeleteSubmissionQueue Opcode = 0x00
	OpCreateSubmissionQueue Opcode = 0x01
	OpGetLogPage            Opcode = 0x02
	OpDeleteCompletionQueue Opcode = 0x04
	OpCreateCompletionQueue Opcode = 0x05
	OpIdentify              Opcode = 0x06
	OpAbort                 Opcode = 0x08
	OpSetFeatures           Opcode = 0x09
	OpKeepAlive             Opcode = 0x18
	OpFabrics               Opcode = 0x7f
)

// The I/O commands that we use.
const (
	OpFlush             Opcode = 0x00
	OpWrite             Opcode = 0x01
	OpRead              Opcode = 0x02
	OpWriteZeroes       Opcode = 0x08
	OpDatasetManagement Opcode = 0x09
)
