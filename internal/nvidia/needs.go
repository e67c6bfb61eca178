package nvidia

import "radish/internal/nvidia/locate"

// Need is a library that a card needs beside its driver.
type Need struct {
	locate.Library
	// Find searches as a server does, and returns the path of the copy that it would use. Its
	// error is an *UnusableError if installing the library could help.
	Find func(*Context) (path string, err error)
}

// Needs lists what `radish install-libraries` installs.
var Needs = []Need{
	{locate.NVRTC, findNVRTC},
	{locate.CublasLt, findLt},
	{locate.NCCL, findNCCL},
}

func findNVRTC(c *Context) (string, error) {
	compiler, err := OpenCompiler(c.Card)
	if err != nil {
		return "", err
	}
	return compiler.Path, nil
}

func findLt(c *Context) (string, error) {
	nvrtcPath, _ := findNVRTC(c) // Without one, no copy is preferred.
	c.Enter()
	defer c.Leave()
	arena := c.NewArena()
	defer arena.Close()
	lt, err := arena.Lt(nvrtcPath)
	if err != nil {
		return "", err
	}
	return lt.Path, nil
}

func findNCCL(c *Context) (string, error) {
	nvrtcPath, _ := findNVRTC(c) // Without one, no copy is preferred.
	nccl, err := OpenNCCL(c.Card, nvrtcPath)
	if err != nil {
		return "", err
	}
	return nccl.Path, nil
}
