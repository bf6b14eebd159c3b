// Package lease makes other programs wait before they open an image file that
// a volume is using.
//
// e2fsck, tune2fs and resize2fs take no lock on an image, so locks do not keep
// them out. A lease (fcntl(2), F_SETLEASE) does hold their open(2) back,
// but only for 45 seconds. The holder uses the delay to finish the calls that
// it has begun, and to leave the volume clean. It then lets the other program in, and begins no further call
// until that program has closed the file. A program that only reads stops nothing.
//
// The one type is Lease. Any goroutine may call it.
package lease
