package nfs

// RFC 5531, section 9.
const (
	rpcVersion = 2

	messageCall  = 0
	messageReply = 1

	replyAccepted = 0
	replyDenied   = 1

	acceptSuccess     = 0
	acceptNoProgram   = 1
	acceptNoVersion   = 2
	acceptNoProcedure = 3
	acceptGarbage     = 4

	deniedVersion = 0
	deniedAuth    = 1

	authNone           = 0
	authSys            = 1
	authBadCredentials = 1
	authTooWeak        = 5
	maxAuthBytes       = 400
)

const (
	portmapProgram = 100000
	nfsProgram     = 100003
	mountProgram   = 100005
	// version is that of both NFS and MOUNT.
	version = 3
)

// maxReplyHead holds any reply but for its tail. CREATE's is the longest, at under 300 bytes.
const maxReplyHead = 512

// A call is one request and its reply. It is used again for later requests.
type call struct {
	server     *server
	connection *connection
	buffer     *[]byte
	behind     chan struct{} // if set, a write uses the buffer until this is closed

	xid   uint32
	user  credentials
	args  decoder
	reply encoder
	tail  []byte // the rest of the reply, if reserveTail gave the room
	head  [maxReplyHead]byte
}

// A procedure reads all its arguments, and returns without effect if that failed.
type procedure struct {
	run func(*call)
	// once marks those that would answer a retransmission differently.
	once bool
	// public marks those of NFS and MOUNT that act for no user, which any admitted client may call.
	public bool
}

func null(*call) {}

// run answers the call. It returns nil for a record that is no call at all.
func (c *call) run() []byte {
	in := &c.args
	c.xid = in.uint32()
	kind, rpc := in.uint32(), in.uint32()
	if in.Error != nil || kind != messageCall {
		return nil
	}
	if rpc != rpcVersion {
		return c.deny(deniedVersion, rpcVersion, rpcVersion)
	}
	program, vers, number := in.uint32(), in.uint32(), in.uint32()
	flavour, body := in.uint32(), in.bytes(maxAuthBytes)
	_, _ = in.uint32(), in.bytes(maxAuthBytes) // the verifier, which says nothing in these flavours
	if in.Error != nil || !c.user.decode(flavour, body, c.server.squashRoot) {
		return c.deny(deniedAuth, authBadCredentials)
	}

	var procedures []procedure
	switch {
	case program == nfsProgram && vers == version:
		procedures = nfsProcedures
	case program == mountProgram && vers == version:
		procedures = mountProcedures
	case program == nfsProgram || program == mountProgram:
		return c.accept(acceptNoVersion, version, version)
	case program != portmapProgram:
		return c.accept(acceptNoProgram)
	case vers == 2:
		procedures = portmapProcedures
	case vers == 3 || vers == 4:
		procedures = rpcbindProcedures
	default:
		return c.accept(acceptNoVersion, 2, 4)
	}
	if number >= uint32(len(procedures)) || procedures[number].run == nil {
		return c.accept(acceptNoProcedure)
	}
	p := procedures[number]
	if !c.connection.trusted && program != portmapProgram && !p.public {
		return c.refuseUntrusted()
	}
	if p.once && c.connection.client.Port() != 0 { // without a port, clients cannot be told apart
		return c.server.replies.do(c, number, p)
	}
	return c.invoke(p)
}

func (c *call) invoke(p procedure) []byte {
	c.accept(acceptSuccess)
	if p.run(c); c.args.Error != nil {
		return c.accept(acceptGarbage)
	}
	return c.assemble()
}

// accept starts the reply afresh, as does deny.
func (c *call) accept(words ...uint32) []byte {
	c.begin(replyAccepted, authNone, 0)
	c.reply.uint32(words...)
	return c.reply.written()
}

func (c *call) deny(words ...uint32) []byte {
	c.begin(replyDenied)
	c.reply.uint32(words...)
	return c.reply.written()
}

func (c *call) begin(words ...uint32) {
	c.reply, c.tail = newEncoder(c.head[:]), nil
	c.reply.uint32(0, c.xid, messageReply) // the first is for the mark
	c.reply.uint32(words...)
}
