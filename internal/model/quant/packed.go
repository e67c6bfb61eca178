package quant

import (
	"bytes"
	"encoding/binary"
	"slices"

	"radish/internal/compute/weight"
)

// packed is a quantised matrix as a checkpoint holds it.
type packed struct {
	format     weight.Format
	rows, cols int
	// zeros has an entry for each scale. A symmetric format may lack it.
	codes, zeros plane
	// scales has a row for every blockRows rows. It has a column for each group, or only one.
	scales    Tensor
	blockRows int
	// factor scales the whole matrix.
	factor float32
	// order lists the stored columns as the device takes them. It is nil if they stay in place.
	order []int32
	// firstRow counts the checkpoint's rows that a cut has left out before its own.
	firstRow int
}

func (m *packed) Format() weight.Format { return m.format }

func (m *packed) Shape() (rows, cols int) { return m.rows, m.cols }

func (m *packed) Read(dst *weight.Block, rows, cols weight.Span) error {
	if cols.Len() != m.cols {
		var whole weight.Block
		whole.Reset(m.format, rows.Len(), m.cols)
		if err := m.Read(&whole, rows, weight.Span{To: m.cols}); err != nil {
			return err
		}
		return weight.InMemory(&whole).Read(dst, weight.Span{To: rows.Len()}, cols)
	}
	rows = rows.Shifted(m.firstRow)
	if err := m.readCodes(dst, rows); err != nil {
		return err
	}
	if err := m.readScales(dst, rows); err != nil {
		return err
	}
	return m.readZeros(dst, rows)
}

func (m *packed) readCodes(dst *weight.Block, rows weight.Span) error {
	if err := m.codes.read(dst.Codes, &dst.Reader, rows); err != nil {
		return err
	}
	if m.format.Code == weight.FP8 {
		if at := max(bytes.IndexByte(dst.Codes, 0x7f), bytes.IndexByte(dst.Codes, 0xff)); at >= 0 {
			return m.codes.errorf("has a weight in row %d that is not a number; %s", rows.From+at/m.cols, downloadAgain)
		}
	}
	if m.order == nil {
		return nil
	}
	stored := make([]byte, m.cols)
	for row := range slices.Chunk(dst.Codes, m.cols) {
		copy(stored, row)
		for place, col := range m.order {
			row[place] = stored[col]
		}
	}
	return nil
}

func (m *packed) readScales(dst *weight.Block, rows weight.Span) error {
	firstBlock, cutBlocks := rows.From/m.blockRows, m.firstRow/m.blockRows
	scales, err := m.scales.readScales(&dst.Reader, m.scales.Slice(0, firstBlock-cutBlocks, ceilDiv(rows.To, m.blockRows)-cutBlocks))
	if err != nil {
		return err
	}
	width, groups := m.scales.Shape[1], m.format.Groups(m.cols)
	for i := range dst.Rows {
		stored := scales[((rows.From+i)/m.blockRows-firstBlock)*width:][:width]
		if groups == 0 {
			dst.RowScales[i] = stored[0]
			continue
		}
		dst.RowScales[i] = m.factor
		spread(dst.Scales[i*groups:][:groups], stored)
	}
	return nil
}

func (m *packed) readZeros(dst *weight.Block, rows weight.Span) error {
	if !m.zeros.Exists() {
		return nil
	}
	width, groups := m.scales.Shape[1], m.format.Groups(m.cols)
	zeros := make([]byte, dst.Rows*width)
	if err := m.zeros.read(zeros, &dst.Reader, rows); err != nil {
		return err
	}
	if m.format.HasZeros {
		for i := range dst.Rows {
			spread(dst.Zeros[i*groups:][:groups], zeros[i*width:][:width])
		}
		return nil
	}
	middle := byte(1) << (m.zeros.bits - 1)
	if at := slices.IndexFunc(zeros, func(zero byte) bool { return zero != middle }); at >= 0 {
		return m.zeros.errorf("gives row %d the zero %d, where a symmetric format has %d; check sym and checkpoint_format in the config",
			rows.From+at/width, zeros[at], middle)
	}
	return nil
}

// spread copies a row's values to its groups. A row that has only one gives it to them all.
func spread[T any](groups, stored []T) {
	for i := copy(groups, stored); i < len(groups); i++ {
		groups[i] = stored[0]
	}
}

// plane is a matrix of integers of 4 or 8 bits. The lowest bits of a byte or a word come first.
type plane struct {
	Tensor
	bits int
	// rowsInWord is nil if a row's integers lie together. Otherwise each 32-bit word holds one column of
	// several rows, and this gives each row's place in it.
	rowsInWord *[8]int
	// offset is added to each integer.
	offset byte
	// firstStored counts the stored rows that a cut has left out before its own.
	firstStored int
}

// rowsTogether returns how many rows of integers share a stored row.
func (p plane) rowsTogether() int {
	if p.rowsInWord == nil {
		return 1
	}
	return 32 / p.bits
}

// storedRows returns those of the tensor that hold some of the checkpoint's rows of integers.
func (p plane) storedRows(rows weight.Span) weight.Span {
	return weight.Span{From: rows.From / p.rowsTogether(), To: ceilDiv(rows.To, p.rowsTogether())}.Shifted(-p.firstStored)
}

var (
	inOrder  = [8]int{0, 1, 2, 3, 4, 5, 6, 7}
	awqOrder = [8]int{0, 4, 1, 5, 2, 6, 3, 7}
)

// read fills dst with a byte for each integer of some rows.
func (p plane) read(dst []byte, reader *weight.Reader, rows weight.Span) error {
	if rows.Len() == 0 {
		return nil
	}
	rowsTogether, stored := p.rowsTogether(), p.storedRows(rows)
	first := rows.From / rowsTogether
	data, err := reader.Bytes(p.Slice(0, stored.From, stored.To))
	if err != nil {
		return p.errorf("cannot be read: %w", err)
	}
	width, storedBytes := len(dst)/rows.Len(), len(data)/stored.Len()
	for row := rows.From; row < rows.To; row++ {
		to := dst[(row-rows.From)*width:][:width]
		from := data[(row/rowsTogether-first)*storedBytes:][:storedBytes]
		switch {
		case p.rowsInWord != nil:
			pickFields(to, from, p.rowsInWord[row%rowsTogether]*p.bits, p.bits)
		case p.bits == 4:
			widenNibbles(to, from)
		default:
			copy(to, from)
		}
	}
	if p.offset != 0 {
		for i := range dst {
			dst[i] += p.offset
		}
	}
	return nil
}

// pickFields takes the same bits of each 32-bit word.
func pickFields(dst, words []byte, firstBit, bits int) {
	words = words[firstBit/8:]
	shift, mask := uint(firstBit%8), byte(1<<bits-1)
	for i := range dst {
		dst[i] = words[4*i] >> shift & mask
	}
}

// widenNibbles gives each nibble a byte. The length of dst is a multiple of 8.
func widenNibbles(dst, src []byte) {
	for ; len(dst) >= 8 && len(src) >= 4; dst, src = dst[8:], src[4:] {
		x := uint64(binary.LittleEndian.Uint32(src))
		x = (x | x<<16) & 0x0000ffff0000ffff
		x = (x | x<<8) & 0x00ff00ff00ff00ff
		x = (x | x<<4) & 0x0f0f0f0f0f0f0f0f
		binary.LittleEndian.PutUint64(dst, x)
	}
}
