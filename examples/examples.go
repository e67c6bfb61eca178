// Package examples holds the text of the example policies, which radish new-policy copies.
package examples

import _ "embed" // For the examples.

var (
	// GoPolicy is policy/main.go.
	//go:embed policy/main.go
	GoPolicy string
	// PythonPolicy is python/policy.py.
	//go:embed python/policy.py
	PythonPolicy string
)
