package cpu

import (
	"cmp"
	"slices"

	"radish/kernels/cpu/internal/simd"
)

// tasksPerWorker is how many tasks it takes to keep a worker busy until the others are done.
const tasksPerWorker = 4

// attentionTask covers the queries of one KV head for some rows: either at consecutive positions of one
// lane, or decoding rows that share a prefix.
type attentionTask struct {
	rows []int
	// visits has each row's pieces in order.
	visits       []visit
	kvHead, cost int
	// A split task has one row and one piece, and leaves its partial results from row saveAt of saved on.
	split  bool
	saveAt int
}

// visit is a piece that is packed once, for the rows [first, end) of a task.
type visit struct {
	first, end int
	piece      int
	// slots are those of the piece that the rows attend to. Those before a window are left out in whole
	// panels, so that each of the others keeps its place in the sums.
	slots []int32
	// They are those of a lane, from position start on. A Window cache has other slots there.
	lane  int32
	start int
	// The task's row i attends to those from forgotten + i to before lead + i, as far as they exist.
	forgotten, lead int
}

// nothingForgotten is below 0 for every row of a task.
const nothingForgotten = -taskQueries

// plan makes the tasks for the engine's rows, once for all layers.
func (j *attentionJob) plan() {
	j.tasks = j.tasks[:0]
	j.merges = j.merges[:0]
	j.plannedRows = j.plannedRows[:0]
	j.visits = j.visits[:0]
	j.isPlanned = resize(j.isPlanned, len(j.rows))
	clear(j.isPlanned)
	j.planSharedPrefixes()

	enough := tasksPerWorker * j.team.Size()
	limit := min(j.taskRows, max(j.simd.TileRows(), len(j.rows)*j.kvHeads/enough))
	for row := 0; row < len(j.rows); row++ {
		if j.isPlanned[row] {
			continue
		}
		first, rows := j.rows[row], 1
		for rows < limit && row+rows < len(j.rows) &&
			j.rows[row+rows].lane == first.lane && j.rows[row+rows].position == first.position+int32(rows) {
			rows++
		}
		j.planConsecutive(row, rows)
		row += rows - 1
	}
	j.sortTasks()
	if j.team.Size() > 1 {
		j.splitLongTasks(enough)
	}
	j.bundle()
}

func (j *attentionJob) planConsecutive(row, rows int) {
	firstRow, firstVisit := len(j.plannedRows), len(j.visits)
	for i := range rows {
		j.plannedRows = append(j.plannedRows, row+i)
	}
	j.visitOwnPieces(j.rows[row], 0, rows, 0)
	j.addTasks(j.plannedRows[firstRow:], j.visits[firstVisit:])
}

// visitOwnPieces adds the visits, from a piece on, of a task's rows [first, end). They start with the
// given one, and are consecutive.
func (j *attentionJob) visitOwnPieces(r row, first, end, piece int) {
	position, window := int(r.position), j.kind.Window
	slots := j.lane(r.lane)[:position+end-first]
	if j.kind.Bidirectional {
		position = j.lastPosition(r)
		slots = j.lane(r.lane)[:position+1]
	}
	firstKey := j.kind.FirstKey(position) / simd.MaxPanelWidth * simd.MaxPanelWidth
	for piece = max(piece, firstKey/pieceTokens); piece*pieceTokens < len(slots); piece++ {
		start, stop := max(piece*pieceTokens, firstKey), min((piece+1)*pieceTokens, len(slots))
		v := visit{
			first: first + max(0, start-position), end: end, piece: piece,
			slots: slots[start:stop], lane: r.lane, start: start, forgotten: nothingForgotten, lead: position + 1 - start - first,
		}
		if window > 0 {
			v.forgotten = v.lead - window
			v.end = min(end, len(v.slots)-v.forgotten)
		}
		j.visits = append(j.visits, v)
	}
}

// addTasks adds a task for each KV head.
func (j *attentionJob) addTasks(rows []int, visits []visit) {
	cost := j.cost(visits)
	for head := range j.kvHeads {
		j.tasks = append(j.tasks, attentionTask{rows: rows, visits: visits, kvHead: head, cost: cost})
	}
}

// cost counts packing a key as the work of a few queries.
func (j *attentionJob) cost(visits []visit) (cost int) {
	for _, v := range visits {
		cost += len(v.slots) * ((v.end-v.first)*j.group + 4)
	}
	return cost
}

func (j *attentionJob) totalCost() (total int) {
	for _, t := range j.tasks {
		total += t.cost
	}
	return total
}

func (j *attentionJob) sortTasks() {
	slices.SortFunc(j.tasks, func(a, b attentionTask) int {
		return cmp.Or(b.cost-a.cost, a.rows[0]-b.rows[0], a.kvHead-b.kvHead)
	})
}

// splitLongTasks spreads over all workers the decode tasks that are more than a fair part of the work.
func (j *attentionJob) splitLongTasks(parts int) {
	total, used := j.totalCost(), 0
	for i, t := range j.tasks {
		if len(t.rows) > 1 || len(t.visits) == 1 || t.cost*parts <= total || used+len(t.visits)*j.group > j.savedRows {
			continue
		}
		t.saveAt = used
		j.merges = append(j.merges, t)
		for piece := range t.visits {
			part := t
			part.visits = t.visits[piece : piece+1]
			part.cost = j.cost(part.visits)
			part.split = true
			part.saveAt = used
			used += j.group
			if piece == 0 {
				j.tasks[i] = part
			} else {
				j.tasks = append(j.tasks, part)
			}
		}
	}
	if used > 0 {
		j.sortTasks()
	}
}

// bundle groups the decode tasks, so that a worker knows what to prefetch next. Bundles shrink
// towards the end, where a large one would leave the other workers waiting.
func (j *attentionJob) bundle() {
	j.bundles = j.bundles[:0]
	left := j.totalCost()
	for tasks := j.tasks; len(tasks) > 0; {
		n, cost := 1, tasks[0].cost
		for n < len(tasks) && len(tasks[0].rows) == 1 && len(tasks[n].rows) == 1 && cost+tasks[n].cost <= left/(2*j.team.Size()) {
			cost += tasks[n].cost
			n++
		}
		j.bundles = append(j.bundles, tasks[:n])
		tasks = tasks[n:]
		left -= cost
	}
}
