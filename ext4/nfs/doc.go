// Package nfs serves an ext4 volume by NFS version 3 (RFC 1813) over TCP, so
// that several programs or machines share one drive.
//
//	ln, err := libos.Listen("tcp", ":2049")
//	...
//	err = nfs.Config{Clients: []netip.Prefix{subnet}}.Serve(ctx, ln, fsys)
//
// The one port answers NFS, MOUNT and the portmapper. There is no lock
// manager, so clients mount with nolock. They also need nosuid and nodev,
// unless they trust every other client with their own root account.
//
// File handles survive a restart. Stable writes, COMMIT and every change to
// names or attributes are on the drive before their reply.
//
// Clients state their own user and groups (AUTH_SYS), and nothing is
// encrypted. So by default only a machine's kernel or its root may call, from a
// port below 1024. Admit only machines and networks that you trust.
//
// The program may go on using the volume while it is served. It is sure to see
// a client's unstable write only after the COMMIT.
//
// [Config] is the only type, and any goroutine may call it. Serve runs a
// goroutine for each connection and one for each call in progress.
package nfs
