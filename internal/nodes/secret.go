package nodes

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
)

// SecretVariable holds the secret if no file does.
const SecretVariable = "RADISH_DIST_SECRET"

const (
	minSecretBytes = 16
	maxSecretBytes = 4096
	secretRemedy   = "make one with `openssl rand -hex 32`, and give every node the same"
)

// ReadSecret returns the secret in a file, or without one that in SecretVariable. Space around it is no part of it.
func ReadSecret(path string) ([]byte, error) {
	source, secret := SecretVariable, []byte(os.Getenv(SecretVariable))
	if path == "" && len(secret) == 0 {
		return nil, fmt.Errorf("--nnodes above 1 needs a secret, in %s or --dist-secret-file; %s", SecretVariable, secretRemedy)
	}
	if path != "" {
		source = "--dist-secret-file"
		var err error
		secret, err = readStart(path, maxSecretBytes+1)
		// The path stays out of the error: somebody may have typed the secret in its place.
		if failure, failed := errors.AsType[*fs.PathError](err); failed {
			err = failure.Err
		}
		if err != nil {
			return nil, fmt.Errorf("--dist-secret-file cannot be read: %w; give the path of a file that holds the secret", err)
		}
	}
	trimmed := bytes.TrimSpace(secret)
	if len(trimmed) < minSecretBytes || len(secret) > maxSecretBytes {
		return nil, fmt.Errorf("the secret in %s must have %d to %d bytes; %s", source, minSecretBytes, maxSecretBytes, secretRemedy)
	}
	return trimmed, nil
}

func readStart(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, limit))
}
