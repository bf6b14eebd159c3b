package memcache

// An action is what several opcodes of the binary protocol have in common.
type action uint8

const (
	unknownAction action = iota
	getAction
	getAndTouchAction
	touchAction
	storeAction
	extendAction
	deleteAction
	incrementAction
	decrementAction
	flushAction
	noopAction
	verbosityAction
	statAction
	quitAction
	versionAction
	listMechanismsAction
	authenticateAction

	firstBeforeAuth = quitAction
)

// fits tells whether a request has the parts that its action takes.
func (a action) fits(extras, key, value int) bool {
	switch a {
	case getAction, deleteAction:
		return extras == 0 && key > 0 && value == 0
	case getAndTouchAction, touchAction:
		return extras == 4 && key > 0 && value == 0
	case storeAction:
		return extras == 8 && key > 0
	case extendAction, authenticateAction:
		return extras == 0 && key > 0
	case incrementAction, decrementAction:
		return extras == 20 && key > 0 && value == 0
	case flushAction, verbosityAction:
		return (extras == 0 || extras == 4) && key+value == 0
	case statAction:
		return extras+value == 0
	default:
		return extras+key+value == 0
	}
}

type binaryCommand struct {
	action  action
	mode    storeMode
	quiet   bool // says nothing of a miss, or of a write that succeeds
	withKey bool
}

var binaryCommands = [256]binaryCommand{
	0x00: {action: getAction},
	0x01: {action: storeAction, mode: modeSet},
	0x02: {action: storeAction, mode: modeAdd},
	0x03: {action: storeAction, mode: modeReplace},
	0x04: {action: deleteAction},
	0x05: {action: incrementAction},
	0x06: {action: decrementAction},
	0x07: {action: quitAction},
	0x08: {action: flushAction},
	0x09: {action: getAction, quiet: true},
	0x0a: {action: noopAction},
	0x0b: {action: versionAction},
	0x0c: {action: getAction, withKey: true},
	0x0d: {action: getAction, withKey: true, quiet: true},
	0x0e: {action: extendAction, mode: modeAppend},
	0x0f: {action: extendAction, mode: modePrepend},
	0x10: {action: statAction},
	0x11: {action: storeAction, mode: modeSet, quiet: true},
	0x12: {action: storeAction, mode: modeAdd, quiet: true},
	0x13: {action: storeAction, mode: modeReplace, quiet: true},
	0x14: {action: deleteAction, quiet: true},
	0x15: {action: incrementAction, quiet: true},
	0x16: {action: decrementAction, quiet: true},
	0x17: {action: quitAction, quiet: true},
	0x18: {action: flushAction, quiet: true},
	0x19: {action: extendAction, mode: modeAppend, quiet: true},
	0x1a: {action: extendAction, mode: modePrepend, quiet: true},
	0x1b: {action: verbosityAction},
	0x1c: {action: touchAction},
	0x1d: {action: getAndTouchAction},
	0x1e: {action: getAndTouchAction, quiet: true},
	0x20: {action: listMechanismsAction},
	0x21: {action: authenticateAction},
	0x22: {action: authenticateAction},
	0x23: {action: getAndTouchAction, withKey: true},
	0x24: {action: getAndTouchAction, withKey: true, quiet: true},
}
