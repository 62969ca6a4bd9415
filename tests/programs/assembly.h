/* SPDX-License-Identifier: GPL-2.0 */
/* The functions written in assembly. Their files describe them. */
#ifndef ASSEMBLY_H
#define ASSEMBLY_H

/* frames.S */
void with_frame_pointer(void (*function)(void), unsigned long frame_pointer);
void with_own_frame(void (*function)(void));
extern char with_frame_pointer_resumes[], frames_end[];

/* handwritten.S */
void ends_in_call(void (*function)(int));
void traps_at_once(void);
void cfa_in_scratch_then_memory(void (*function)(void));
void cfa_in_rbx(void (*function)(void));
void mark_on_stack(void *stack_pointer);

/* untabled.S */
typedef void calling(void (*function)(void));
void saves_and_loops(void);
void hides_its_frame(void);
calling jit_framed, jit_small, jit_large, jit_hidden;

#endif /* ASSEMBLY_H */
