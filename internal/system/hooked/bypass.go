package hooked

// Bypass is added to the number of a call to take it past the hook. Package preload sets it.
var Bypass uintptr
